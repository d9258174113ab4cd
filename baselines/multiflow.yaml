title: Multiflow
summary: Information-flow scores, at layer ratios set by magnitude within each modality.
citation: Farina et al., CVPR 2024, arXiv 2404.05621
reported_as: Multiflow
steps:
  - score: multiflow
    allocation: multiflow
    solver: {name: mask, ranking: layer}
    inputs: dense
