"""Feature stages: one method a file."""
