# Laplacianfaces (He et al., 2005), as in Deng Cai's code: supervised LPP with cosine weights, and the nearest neighbour.
features: [unit_length, lpp]
classifier: knn
