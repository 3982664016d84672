"""Measuring protection with recognizers. Needs no torch."""
