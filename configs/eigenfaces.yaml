# The textbook baseline of Turk and Pentland: every component, and the nearest neighbour. It gives OpenCV's answers.
features: [pca]
classifier: knn
