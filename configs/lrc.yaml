# Linear regression classification (Naseem et al., 2010), on the pixels.
classifier: lrc
