"""The studies that `ablation.py` runs. It finds each module here that has a tuple named `STUDIES`."""
