"""Matching detections to labels, and the protocols that score them."""
