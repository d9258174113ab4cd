title: PDrop, trained
summary: PDrop, with the language tower and the projector then trained under it as in LLaVA's instruction tuning.
citation: Xing et al., CVPR 2025, arXiv 2410.17247
reported_as: PDrop, fine-tuned
steps:
  - kind: tokens
    policy: {name: pdrop, stages: 4}
  - kind: train
    train: {epochs: 1, batch: 128, warmup: 0.03}
