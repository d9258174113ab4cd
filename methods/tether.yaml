title: Tether
summary: Fits each sparse layer to the dense model's own activations, on varied copies of the calibration pairs.
steps:
  - kind: tether
