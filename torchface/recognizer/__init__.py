"""Stages with their framing, names and thresholds."""
