"""Showing results: figures, TensorBoard, HTML, CSV and the terminal."""
