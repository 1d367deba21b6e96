"""Pixels in and out, and their degradation."""
