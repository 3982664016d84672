"""Video files and streams."""
