title: SJP, simultaneous
summary: CoMP's search without its five parts. Every stage advances all modes, by Wanda's scores and masks on Q, K and V.
citation: A baseline of CoMP, CVPR 2026, arXiv 2604.02956
samples: 256
steps:
  - {kind: comp, cip: false, cit: false, cas: false, re: false, hi: false, train: {epochs: 10}}
published: {pace: published, stages: 60}
