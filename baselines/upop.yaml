title: UPop
summary: Learns which head dimensions and MLP channels an encoder can spare, slices them out, and retrains.
citation: Shi et al., ICML 2023, arXiv 2301.13741
reported_as: UPop, parameter
steps:
  - kind: upop
    train: {epochs: 10}
