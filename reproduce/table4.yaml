# bash reproduce/table4.sh [--profile demo|small|paper] [--part NAME]. Costs and results: docs/comp.md.
title: Retrieval with fewer parameters or tokens
flops: true
reported:
  file: comp.csv
  paper: CoMP (CVPR 2026)
  table: Table 2
  model: CLIP
  sources: [CoMP paper summary (arXiv 2604.02956)]
  columns:
    - {title: TR@1, reported: [COCO retrieval, i2t_r1]}
    - {title: GFLOPs, reported: [COCO retrieval, gflops]}
methods: [upop, random]
columns:
  - {metric: tr@1, title: TR@1}
  - {metric: tr@5, title: TR@5}
  - {metric: ir@1, title: IR@1}
  - {metric: ir@5, title: IR@5}
  - {metric: mean_recall, title: Mean recall}
mean: false

profiles:
  small:
    model: google/siglip-base-patch16-224
    ratios: [0.4]
    train: coco/calib
    steps: 200
    calibration: coco/calib
    samples: 32
    settings:
      upop: {train.batch: 4}
    tasks: {coco: 150}
