# Local binary pattern histograms (Ahonen et al., 2006). It gives the answers of OpenCV's LBPH at its defaults.
features:
  - lbp: {cells: 8, radius: 1}
classifier:
  knn: {metric: chi_square}
