title: ECoFLaP
summary: Wanda, at block ratios set by probing the loss.
citation: Sung et al., ICLR 2024, arXiv 2310.02998
reported_as: ECoFLaP
steps:
  - score: wanda
    allocation: {name: ecoflap, samples: 32, batch_size: 16, epsilon: 0.001, headroom: 0.1}
    solver: {name: mask, ranking: row}
    tower_solvers: {blip/vision: {name: mask, ranking: layer+1}}
    inputs: sequential
published:
  inputs: dense
  solver.ranking: layer
  tower_solvers: {}
  allocation.batch_size: 8
  allocation.porta_release: true
  allocation.fixed_cap: 0.6  # so a target of 65% ends at 60%, as in PORTA's release
