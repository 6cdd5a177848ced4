# torchface compare --config baselines: the methods that papers compare with, at their defaults, on the demo faces (ORL).
methods:
  Eigenfaces: eigenfaces
  Fisherfaces: fisherfaces
  Laplacianfaces: laplacianfaces
  NPE: {features: [unit_length, npe]}
  Kernel PCA: {features: [unit_length, kernel_pca]}
  Kernel Fisherfaces: kernel_fisherfaces
  2DPCA: {features: [pca2d]}
  NMF: {features: [nmf], classifier: {knn: {metric: cosine}}}
  LBPH: lbph
  SRC: src
  CRC: crc
  LRC: lrc
  SVM: svm
  Robust: robust
protocols:
  ORL, 2 each: {data: {path: demo}, split: {train_per_person: 2, repeats: 10}}
  ORL, 5 each: {data: {path: demo}, split: {train_per_person: 5, repeats: 10}}
