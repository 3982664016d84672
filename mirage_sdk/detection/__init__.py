"""Finding faces, and following them through video."""
