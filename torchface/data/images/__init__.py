"""From a file or an array to faces of one size."""
