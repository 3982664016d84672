"""Training data and its augmentation."""
