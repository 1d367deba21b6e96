"""Training crops and their augmentation."""
