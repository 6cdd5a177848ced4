# Fisherfaces (PCA, then LDA), on the AR database.
data: {path: data/AR_Gray_50by40, people: 40, per_person: 10}
split: {test: [1, 2, 3]}
features:
  - pca: {components: 100}
  - lda
classifier:
  knn: {k: 1, metric: cosine}
grid:
  lda.components: [10, 20, null]
  pca.components: {from: 40, to: 240, step: 20}
