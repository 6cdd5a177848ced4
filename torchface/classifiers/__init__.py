"""Classifiers: one method a file."""
