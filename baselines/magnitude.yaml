title: Magnitude
summary: Removes the smallest weights of each layer. Needs no data.
citation: Han et al., NeurIPS 2015; ranked as in Wanda's repository
steps:
  - score: magnitude
    allocation: uniform
    solver: {name: mask, ranking: layer+1}
