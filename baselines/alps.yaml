title: ALPS
summary: ADMM chooses the mask and the remaining weights together.
citation: Meng et al., NeurIPS 2024, arXiv 2406.07831
steps:
  - score: wanda  # not read by this solver
    allocation: uniform
    solver: {name: alps, rho: 0.1}
    inputs: sequential
    damping: 0.01
