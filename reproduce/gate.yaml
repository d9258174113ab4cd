# The cells that `vlmprune check` recomputes. Each method runs in the first group that can take it.
# Tolerances are absolute. docs/gate.md says how they were set.
groups:
  SigLIP's attention:  # their eigenvectors of the wide MLPs would take minutes
    table: 1
    trains: false
    methods: [alps, tether]
    limit: 4
    changes:
      samples: 4
      layers: [attention]
      tasks: {imagenet1k: null}
      settings:
        alps: {solver.iterations: 6}
        tether: {images: 1, texts: 1, iterations: 4}
    tolerances: {mean: 1.0e-4, fidelity: 2.0e-2, zeros: 1.0e-3, first log norm: 1.0e-4, log norm: 5.0e-3}
  SmolVLM's attention:  # elsewhere it is Wanda
    table: 2
    trains: false
    methods: [atv]
    limit: 2
    changes: {samples: 1, layers: [attention]}
    tolerances: {mean: 1.0e-3, fidelity: 2.0e-2, zeros: 1.0e-3, first log norm: 1.0e-4, log norm: 5.0e-3}
  SigLIP:
    table: 1
    trains: false
    limit: 4
    changes:
      samples: 4
      tasks: {imagenet1k: null}
      settings:
        ecoflap: {allocation.samples: 2}
    tolerances: {mean: 1.0e-4, fidelity: 2.0e-2, zeros: 1.0e-3, first log norm: 1.0e-4, log norm: 5.0e-3}
  SmolVLM:
    table: 6
    trains: false
    limit: 2
    changes: {samples: 1, ratios: [0.33]}
    tolerances: {mean: 1.0e-3, fidelity: 1.0e-3, achieved: 1.0e-4, tokens: 0}
  compact-nlvr:
    table: 3
    trains: true
    limit: 64
    changes:
      ratios: [0.7]
      steps: 16
      batch_size: 16
      samples: 16
      val_items: 32
      settings:
        madtp: {codes: 16, adjustments: 2}
        sjp: {codes: 16, adjustments: 2}
        sjp-upop-first: {codes: 16, adjustments: 2}
        sjp-simultaneous: {codes: 16, stages: 4}
        comp: {codes: 16, stages: 6}
    settings: {train.batch: 16}
    tolerances: {mean: 1.0e-3, fidelity: 1.0e-3, achieved: 1.0e-3, tokens: 0, width: 0, loss: 1.0e-3}
  SmolVLM, trained:
    table: 6
    trains: true
    limit: 2
    changes: {samples: 1, ratios: [0.33], train: photos/calib, steps: 2, val_items: 1}
    settings: {train.batch: 1, train.projector: false}
    tolerances: {mean: 1.0e-3, fidelity: 1.0e-3, achieved: 1.0e-4, tokens: 0, loss: 1.0e-3}
