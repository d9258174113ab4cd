title: Dense, fine-tuned
summary: A control that trains as the trained methods do, and removes nothing.
steps:
  - kind: train
    train: {epochs: 10}
