# Photos and video with no download: faces are found and aligned, then recognised as in robust.yaml.
image: {detect: true}
features:
  - align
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
classifier:
  centroid: {metric: cosine, newcomer_weight: 0.5}
reject: {prior: photos}  # how strangers were measured to score with these stages
