"""Photo files, video files and live streams, in and out."""
