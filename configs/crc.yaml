# Collaborative representation (Zhang et al., 2011), on the pixels.
classifier: crc
