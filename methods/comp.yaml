title: CoMP
summary: Prunes heads, channels and tokens in stages, each by the mode that has cost the least accuracy, and fine-tunes.
citation: CoMP, CVPR 2026, arXiv 2604.02956
reported_as: CoMP, collaborative
samples: 256
steps:
  - kind: comp
    cip: true  # a parameter's score weighs each token by its importance
    cit: true  # a head's mask acts after the softmax, so that it does not disturb the tokens' scores
    cas: true  # one mode a stage, the cheapest so far
    re: true  # or, by chance, one that has long been idle
    hi: true  # a mode's cost is averaged with its recent ones
    train: {epochs: 10}
published: {pace: published, stages: 60}
