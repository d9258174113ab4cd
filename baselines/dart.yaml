title: DART
summary: Keeps the image tokens that least resemble a few pivots.
citation: Wen et al., EMNLP 2025, arXiv 2502.11494
reported_as: DART
steps:
  - kind: tokens
    policy: {name: dart, layer: 2, image_pivots: 4, text_pivots: 4}
