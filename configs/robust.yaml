# The most accurate classical recipe for cropped faces, and what `train` uses for those when no config is given.
image: {pixels: 2500}
features:
  - branches:
      gabor:
        - mirror: {weight: 0.2}
        - light: {contrast: 2}
        - gabor
        - wccn: {bands: 3, rank: 256}
      codes:
        - mirror: {weight: 0.2}
        - light
        - codes
        - wccn: {bands: 4, rank: 128}
      tones:  # for faces that turn
        - mirror: {weight: 0.2}
        - tones
        - wccn: {between: 0}
        - unit_length: {weight: 0.1}
classifier:
  centroid: {metric: cosine, newcomer_weight: 0.5}
reject: {prior: robust}  # how strangers were measured to score with these stages
