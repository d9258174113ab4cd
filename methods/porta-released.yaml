title: PORTA (released)
summary: What the authors' code computes, which is Wanda's score ranked within each layer.
citation: Kang et al., ECCV 2026; github.com/cau-hai-lab/PORTA at 913fa22
reported_as: PORTA
steps:
  - score: porta-released
    allocation: {name: porta-released, alpha: 1}
    solver: {name: mask, ranking: layer}
    inputs: dense
