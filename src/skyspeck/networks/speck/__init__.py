"""speck, the default detector."""
