"""Tiles, runtimes and merging: the one path from a scene to its objects."""
