title: OWL
summary: Wanda, with less removed from the blocks that have more outliers.
citation: Yin et al., ICML 2024, arXiv 2310.05175
steps:
  - score: wanda
    allocation: {name: owl, m: 5, spread: 0.08}
    solver: {name: mask, ranking: row}
    inputs: sequential
