# A linear support vector machine for each person. Put kernel_pca after unit_length for a kernel SVM.
features: [unit_length]
classifier: svm
