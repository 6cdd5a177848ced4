# Two groups, such as male/ and female/ folders of head shots, by PCA and Fisher's discriminant.
# It learns the folders' labels from appearance, and nothing about a person.
data: {path: data/sex, classes: groups}
image: {size: [32, 32]}
split: {test_share: 0.2}
features:
  - pca: {components: 0.989}
  - lda: {components: 0.99}
classifier: centroid  # on one axis, the midpoint of the two means
grid:
  classifier: [centroid, {knn: {k: 1}}, farthest, {knn: {k: 31}}]
