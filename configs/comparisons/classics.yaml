# torchface compare --config classics: the classic methods on the demo faces (ORL).
methods:
  Eigenfaces: eigenfaces
  Fisherfaces: fisherfaces
  PCA + BP: orl_pca_bp
  Robust: robust
protocols:
  ORL, 2 each: {data: {path: demo}, split: {train_per_person: 2, repeats: 10}}
  ORL, 5 each: {data: {path: demo}, split: {train_per_person: 5, repeats: 10}}
