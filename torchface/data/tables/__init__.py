"""Text files as rows of cells, and tables of numbers for `torchface pca`."""
