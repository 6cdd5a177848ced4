# Remedies for uneven light: equalisation, unit length, and dropping the leading components.
data: {path: data/AR_Gray_50by40, people: 40, per_person: 10}
split: {test: [1, 2, 3]}
features:
  - equalize
  - unit_length
  - pca: {components: 100, drop: 3}
classifier:
  knn: {k: 1}
grid:
  pca.drop: [0, 1, 3, 5]
  pca.components: [25, 50, 100, 150]
