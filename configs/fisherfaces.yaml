# The textbook baseline of Belhumeur, Hespanha and Kriegman: PCA to N - c, then plain LDA. It gives OpenCV's answers.
# ar_pca_lda shows the regularised form, which recognises more.
features:
  - pca: {components: fisher}
  - lda: {shrinkage: 0, scaling: opencv}
classifier: knn
