"""Dividing a set into training and test images."""
