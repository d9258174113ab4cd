title: PORTA
summary: Weight magnitude times input variance, by the paper's formulas.
citation: Kang et al., ECCV 2026
reported_as: PORTA
steps:
  - score: porta
    allocation: {name: porta, alpha: 1}
    solver: {name: mask, ranking: row-exact}  # the paper names no ranking group; see docs/methods.md
    inputs: dense
