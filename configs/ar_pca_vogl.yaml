# Vogl's accelerated back-propagation, beside plain full-batch training.
data: {path: data/AR_Gray_50by40, people: 40, per_person: 10}
split: {test: [1, 2, 3]}
features:
  - pca: {components: 100, whiten: true}
classifier:
  bp: {hidden: 100, loss: squared, batch_size: null, epochs: 400, vogl: true}
grid:
  bp.vogl: [false, true]
  bp.epochs: [50, 100, 200, 400]
