# Eigenfaces with a back-propagation network, on the AR database.
data: {path: data/AR_Gray_50by40, people: 40, per_person: 10}
split: {test: [1, 2, 3]}
features:
  - pca: {components: 100, whiten: true}
classifier:
  bp: {hidden: 100, loss: squared, learning_rate: 0.05, momentum: 0.9}
grid:
  bp.hidden: [50, 100]
  pca.components: {from: 20, to: 160, step: 20}
