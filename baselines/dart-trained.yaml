title: DART, trained
summary: DART, with the language tower and the projector then trained under it.
citation: Wen et al., EMNLP 2025, arXiv 2502.11494
reported_as: DART, fine-tuned
steps:
  - kind: tokens
    policy: {name: dart, layer: 2, image_pivots: 4, text_pivots: 4}
  - kind: train
    train: {epochs: 1, batch: 128, warmup: 0.03}
