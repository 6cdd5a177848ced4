"""Labelled face sets: folders, lists, arrays and the demo."""
