"""`mirage evaluate`: how well recognizers still identify protected people. Needs no torch."""
