title: Random tokens
summary: A control that keeps image tokens at random.
steps:
  - kind: tokens
    policy: {name: random, seed: 0}
