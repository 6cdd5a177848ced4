# Kernel Fisherfaces (Yang, 2002): LDA in the space of an RBF kernel, and the nearest neighbour.
features: [unit_length, kernel_pca, lda]
classifier: knn
