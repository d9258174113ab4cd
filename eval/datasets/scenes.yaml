# Pairs of scenes that vlmprune draws, each with a true or false statement. A stand-in for NLVR2.
splits:
  train: {drawn: true, rows: 20000}
  val: {drawn: true, rows: 1000}
  test:
    drawn: true
    rows: 2000
    note: The pairs are drawn scenes of coloured shapes, not NLVR2's photographs
