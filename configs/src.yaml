# Sparse representation (Wright et al., 2009), on the pixels.
classifier: src
