title: VisionZip
summary: Keeps the tokens that the vision tower attends to most, and merges the rest.
citation: Yang et al., CVPR 2025, arXiv 2412.04467
reported_as: VisionZip
steps:
  - kind: tokens
    policy: {name: visionzip, contextual: 0.15625}  # 10 of 64, as in the authors' README
