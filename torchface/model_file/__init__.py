"""The model file: its storage, and the migration of older formats."""
