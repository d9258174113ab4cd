title: SJP, MADTP then UPop
summary: Simple joint pruning. MADTP and then UPop each take half of the steps, and divide the MACs by the same factor.
citation: A baseline of CoMP, CVPR 2026, arXiv 2604.02956
reported_as: SJP, MADTP then UPop
samples: 256
steps:
  - {kind: madtp, reach: 0.5, codes: 100, alignment: 0.1, ramp: 0.5, adjustments: 6, train: {epochs: 10, share: 0.5}}
  - {kind: upop, interval: null, train: {epochs: 10, share: 0.5}}
