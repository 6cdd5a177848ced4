"""From files to datasets and splits: one format or one job a file."""
