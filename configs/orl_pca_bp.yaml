# Eigenfaces with a back-propagation network, on the demo faces (ORL).
data: {path: demo, people: 40, per_person: 10}
split: {test: [1, 2, 3]}
features:
  - pca: {components: 40, whiten: true}
classifier:
  bp: {hidden: 100}
grid:
  bp.hidden: [50, 100]
  pca.components: {from: 20, to: 160, step: 20}
