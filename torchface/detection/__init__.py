"""Finding, aligning and following faces in photos and video."""
