# bash reproduce/table3.sh [--profile demo|small|paper]. Costs and results: docs/comp.md.
title: NLVR2 with fewer parameters or tokens
flops: true
reported:
  file: comp.csv
  paper: CoMP (CVPR 2026)
  table: Table 1
  model: BLIP
  sources: [CoMP paper summary (arXiv 2604.02956)]
  columns:
    - {title: Accuracy, reported: [NLVR2, test_acc]}
    - {title: GFLOPs, reported: [NLVR2, gflops]}
methods: [finetune, random, upop, madtp, sjp, sjp-upop-first, sjp-simultaneous, comp]
columns:
  - {metric: accuracy, title: Accuracy}
mean: false
against:
  UPop: CoMP
  MADTP: CoMP
  SJP, MADTP then UPop: CoMP
  SJP, UPop then MADTP: CoMP
  SJP, simultaneous: CoMP

profiles:
  demo:
    model: compact-nlvr
    ratios: [0.7]
    leave_out: [sjp-upop-first, sjp-simultaneous]
    train: scenes/train
    val: scenes/val
    val_items: 500
    steps: 200
    batch_size: 32
    calibration: scenes/val
    samples: 128
    settings:  # 100 codes would cost a seventh of so narrow a layer
      madtp: {codes: 16}
      sjp: {codes: 16}
      sjp-upop-first: {codes: 16}
      sjp-simultaneous: {codes: 16, stages: 12}
      comp: {codes: 16, stages: 12}
    tasks: {scenes: 500}
    dev: {split: val}
  small:
    model: compact-nlvr
    ratios: [0.7, 0.8, 0.85]
    at_most: {madtp: 0.8}
    train: scenes/train
    val: scenes/val
    val_items: 500
    steps: 300
    seeds: 3
    batch_size: 32
    calibration: scenes/val
    samples: 256
    settings:
      madtp: {codes: 16}
      sjp: {codes: 16}
      sjp-upop-first: {codes: 16}
      sjp-simultaneous: {codes: 16, stages: 12}
      comp: {codes: 16, stages: 12}
    tasks: {scenes: null}
    dev: {split: val}
  paper:
    model: model_base_nlvr.pth
    arch: blip-nlvr
    address: https://storage.googleapis.com/sfr-vision-language-research/BLIP/models/model_base_nlvr.pth
    billions: 0.26
    stand_in: false
    protocol: published
    ratios: [0.5, 0.7, 0.8, 0.85]
    leave_out: [finetune]
    train: nlvr2/train
    val: nlvr2/val
    val_items: 6982
    batch_size: 32
    calibration: nlvr2/val
    samples: 1024
    settings:  # SJP's are not published, and are CoMP's here
      upop: {train.batch: 256, train.epochs: 54, interval: 50, train.checkpointing: true}
      madtp: {train.batch: 128, train.epochs: 15, adjustments: 15, train.checkpointing: true}
      sjp: {train.batch: 64, train.epochs: 32, train.checkpointing: true}
      sjp-upop-first: {train.batch: 64, train.epochs: 32, train.checkpointing: true}
      sjp-simultaneous: {train.batch: 64, train.epochs: 32, warm_up: 0.0625, train.checkpointing: true}
      comp: {train.batch: 64, train.epochs: 32, warm_up: 0.0625, train.checkpointing: true}
    at_ratio:  # UPop's epochs are those of its run with the nearest MACs
      0.5: {upop: {train.epochs: 40}}
      0.7: {upop: {train.epochs: 48}}
      0.8: {madtp: {train.epochs: 25, adjustments: 25}}
      0.85: {madtp: {train.epochs: 25, adjustments: 25}}
    tasks: {nlvr2: null}
    dev: {split: val}
    whole_datasets: true
