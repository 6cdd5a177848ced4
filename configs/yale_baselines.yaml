# Deng Cai's baselines for Yale: unit-length pixels and no projection, over his 50 splits of each size.
data: {path: data/cai/Yale_32x32.mat}
split: {files: data/cai/splits/Yale/2Train}
features: [unit_length]
classifier: centroid
grid:
  classifier: [centroid, knn]
