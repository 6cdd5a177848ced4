"""Stages with their preprocessor, names and thresholds."""
