"""`mirage doctor` and `mirage bench`."""
