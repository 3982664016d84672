"""Photo files and animations."""
