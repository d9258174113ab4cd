title: PDrop
summary: Drops a share of the image tokens after each quarter of the language tower.
citation: Xing et al., CVPR 2025, arXiv 2410.17247
reported_as: PDrop
steps:
  - kind: tokens
    policy: {name: pdrop, stages: 4}
