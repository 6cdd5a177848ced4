# Eigenfaces with a radial basis function network.
data: {path: data/AR_Gray_50by40, people: 40, per_person: 10}
split: {test: [1, 2, 3]}
features:
  - pca: {components: 100, whiten: true}
classifier:
  rbf: {width: 1}
grid:
  rbf.width: [0.5, 1, 2]
  pca.components: {from: 20, to: 160, step: 20}
