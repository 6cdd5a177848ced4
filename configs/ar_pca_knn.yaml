# Eigenfaces with k nearest neighbours, on the AR database.
data: {path: data/AR_Gray_50by40, people: 40, per_person: 10}
split: {test: [1, 2, 3]}
features:
  - pca: {components: 100}
classifier:
  knn: {k: 1}
grid:
  knn.k: {from: 1, to: 6}
  pca.components: {from: 10, to: 160, step: 10}
