# Does BP hold up better than the nearest neighbour? Only the test images are distorted.
data: {path: data/AR_Gray_50by40, people: 40, per_person: 10}
split: {test: [1, 2, 3]}
features:
  - pca: {components: 100}
classifier:
  bp: {loss: squared}
grid:
  classifier: [knn, {bp: {loss: squared}}]
  distort:
    - {}
    - {noise: 0.1}
    - {noise: 0.3}
    - {salt_pepper: 0.2}
    - {shift: 2}
    - {rotation: 10}
    - {block: 0.2}
