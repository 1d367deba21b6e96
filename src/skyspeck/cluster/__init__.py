"""Detection spread over a Ray cluster."""
