# The most accurate recipe for cropped faces: robust.yaml, joined to the pretrained SFace (11 MB, downloaded once).
image: {pixels: 10000}
features:
  - branches:
      classical:
        - resize: {pixels: 2500}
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
            tones:
              - mirror: {weight: 0.2}
              - tones
              - wccn: {between: 0}
              - unit_length: {weight: 0.1}
      deep:
        - landmarks
        - sface: {balanced: true}
        - wccn: {rank: 64, ridge: 0.01, between: 0.01}
        - unit_length: {weight: 0.4}  # more would cost faces behind scarves and sunglasses
classifier:
  centroid: {metric: cosine, newcomer_weight: 0.5}
reject: {prior: fused}  # how strangers were measured to score with these stages
