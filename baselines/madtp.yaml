title: MADTP
summary: Trains an encoder to drop and merge image and text tokens in every layer, guided by a shared codebook.
citation: Cao et al., CVPR 2024, arXiv 2403.02991
reported_as: MADTP, token
samples: 256
steps:
  - kind: madtp
    train: {epochs: 10}
published: {control: published}
