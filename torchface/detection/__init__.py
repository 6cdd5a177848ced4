"""Finding faces in photos, and following them through video."""
