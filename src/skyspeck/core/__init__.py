"""The types that every other package shares, with geometry, errors and atomic files."""
