"""Training and evaluation of the networks behind mirage_sdk."""
