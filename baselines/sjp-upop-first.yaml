title: SJP, UPop then MADTP
summary: Simple joint pruning in the other order.
citation: A baseline of CoMP, CVPR 2026, arXiv 2604.02956
samples: 256
steps:
  - {kind: upop, reach: 0.5, interval: null, train: {epochs: 10, share: 0.5}}
  - {kind: madtp, codes: 100, alignment: 0.1, ramp: 0.5, adjustments: 6, train: {epochs: 10, share: 0.5}}
