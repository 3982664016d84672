"""One training step for each network."""
