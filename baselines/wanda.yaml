title: Wanda
summary: Weight magnitude times input norm, ranked within each row.
citation: Sun et al., ICLR 2024, arXiv 2306.11695
reported_as: Wanda
steps:
  - score: wanda
    allocation: uniform
    solver: {name: mask, ranking: row}
    inputs: sequential
published:
  inputs: dense
  padding: counted
