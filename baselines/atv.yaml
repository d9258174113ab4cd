title: ATV-Pruning
summary: Wanda, with a chat model's language tower calibrated on its text and a few image tokens.
citation: Li et al., CVPR 2026, arXiv 2603.16001
steps:
  - score: wanda
    allocation: uniform
    solver: {name: mask, ranking: row}
    sample: {name: atv, alpha: 1}
    inputs: sequential
