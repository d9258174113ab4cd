title: FastV
summary: Drops the image tokens that the last token attends to least, early in the language tower.
citation: Chen et al., ECCV 2024, arXiv 2403.06764
reported_as: FastV
steps:
  - kind: tokens
    policy: {name: fastv, layer: 2}
