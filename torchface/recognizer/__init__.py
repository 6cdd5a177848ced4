"""A whole recognizer: how it answers, learns, changes, and is kept."""
