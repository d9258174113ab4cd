title: VisionZip, trained
summary: VisionZip, with the language tower and the projector then trained under it.
citation: Yang et al., CVPR 2025, arXiv 2412.04467
reported_as: VisionZip, fine-tuned
steps:
  - kind: tokens
    policy: {name: visionzip, contextual: 0.15625}
  - kind: train
    train: {epochs: 1, batch: 128, warmup: 0.03}
