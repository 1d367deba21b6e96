"""One module for each label and result format."""
