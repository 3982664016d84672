"""What only a live source needs."""
