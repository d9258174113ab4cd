# bash reproduce/table3.sh [--profile demo|small|paper]. Costs and results: docs/training.md.
title: NLVR2 with fewer parameters or tokens
flops: true
reported:
  file: comp.csv
  paper: CoMP (CVPR 2026)
  table: Table 1
  model: BLIP
  sources: [CoMP paper summary (arXiv 2604.02956)]
  columns:
    - {title: Test accuracy, reported: [NLVR2, test_acc]}
    - {title: GFLOPs, reported: [NLVR2, gflops]}
methods: [finetune, upop, madtp, random]
columns:
  - {metric: accuracy, title: Accuracy}
mean: false

profiles:
  demo:
    model: compact-nlvr
    ratios: [0.7]
    train: scenes/train
    val: scenes/val
    steps: 200
    batch_size: 32
    calibration: scenes/val
    samples: 256
    settings:
      madtp: {codes: 16}  # 100 would cost a seventh of so narrow a layer
    tasks: {scenes: 500}
  small:
    model: compact-nlvr
    ratios: [0.7, 0.8, 0.85]
    train: scenes/train
    val: scenes/val
    steps: 400
    seeds: 3
    batch_size: 32
    calibration: scenes/val
    samples: 256
    settings:
      madtp: {codes: 16}  # 100 would cost a seventh of so narrow a layer
    tasks: {scenes: null}
  paper:
    model: model_base_nlvr.pth
    arch: blip-nlvr
    address: https://storage.googleapis.com/sfr-vision-language-research/BLIP/models/model_base_nlvr.pth
    stand_in: false
    ratios: [0.5, 0.7, 0.8, 0.85]
    leave_out: [finetune]
    train: nlvr2/train
    val: nlvr2/val
    batch_size: 32
    calibration: nlvr2/val
    samples: 1024
    settings:
      upop: {train.batch: 256, train.epochs: 30, interval: 50, train.checkpointing: true}
      madtp: {train.batch: 128, train.epochs: 15, adjustments: 15, train.checkpointing: true}
    tasks: {nlvr2: null}
    whole_datasets: true
