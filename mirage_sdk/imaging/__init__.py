"""Pixel layouts, alignment geometry, and rendering a change into a frame."""
