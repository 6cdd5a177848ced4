# Independent components in place of eigenfaces.
data: {path: data/AR_Gray_50by40, people: 40, per_person: 10}
split: {test: [1, 2, 3]}
features:
  - ica: {components: 100}
classifier:
  knn: {metric: cosine}
grid:
  knn.metric: [euclidean, manhattan, cosine]
  ica.components: [25, 50, 100]
