"""Labelled face sets: folders, arrays and the demo."""
