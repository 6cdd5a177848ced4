"""Tables of numbers, for `torchface pca`."""
