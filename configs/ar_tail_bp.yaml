# The dimension is where the eigenvalues go flat, and BP stops once the training set is learnt.
data: {path: data/AR_Gray_50by40, people: 40, per_person: 10}
split: {test: [1, 2, 3]}
features:
  - pca: {components: tail, whiten: true}
classifier:
  bp: {hidden: 100, loss: squared, epochs: 2000, tolerance: 0.45}
reject: {margin: 0.2, false_accept_rate: 1}  # the margin rule alone, with no threshold for strangers
