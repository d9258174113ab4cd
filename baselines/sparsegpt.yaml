title: SparseGPT
summary: Second-order scores, and an update of the remaining weights.
citation: Frantar and Alistarh, ICML 2023, arXiv 2301.00774
reported_as: SparseGPT
steps:
  - score: sparsegpt
    allocation: uniform
    solver: {name: sparsegpt, block_size: 128}
    inputs: sequential
    damping: 0.01
published:
  inputs: dense
  padding: counted
  damping: 0.1
  solver.update: false  # the CLIP evaluation in PORTA's release loads the mask and loses the new weights
