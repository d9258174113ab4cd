# bash reproduce/table11.sh [--profile demo|small|paper]. Costs and results: docs/comp.md.
title: CoMP's five parts on NLVR2
flops: true
reported:
  file: comp.csv
  paper: CoMP (CVPR 2026)
  table: Table 4 and Table 5
  model: BLIP
  sources: [CoMP paper summary (arXiv 2604.02956)]
  variants: [ablation baseline, CIP, CIT, CIP+CIT, CIM, CAS, CAS+RE, CAS+RE+HI, CIM+MPS]
  columns:
    - {title: Accuracy, reported: [NLVR2, test_acc]}
    - {title: GFLOPs, reported: [NLVR2, gflops]}
  note: CIM is CIP with CIT, and MPS is CAS with RE and HI. We read the rows with CAS as including CIM.
methods:
  - method: comp
    label: "{}"
    reported:
      SJP: [SJP, ablation baseline]
      CIP: [CoMP, CIP]
      CIT: [CoMP, CIT]
      CIP+CIT: [CoMP, CIP+CIT]
      CIP+CIT+CAS: [CoMP, CAS]
      CIP+CIT+CAS+RE: [CoMP, CAS+RE]
      CoMP: [CoMP, CAS+RE+HI]
    choices:
      - SJP: {cip: false, cit: false, cas: false, re: false, hi: false}
        CIP: {cit: false, cas: false, re: false, hi: false}
        CIT: {cip: false, cas: false, re: false, hi: false}
        CIP+CIT: {cas: false, re: false, hi: false}
        CIP+CIT+CAS: {re: false, hi: false}
        CIP+CIT+CAS+RE: {hi: false}
        CoMP: {}
columns:
  - {metric: accuracy, title: Accuracy}
mean: false
against:
  CIP: SJP
  CIT: SJP
  CIP+CIT: SJP
  CIP+CIT+CAS: CIP+CIT
  CIP+CIT+CAS+RE: CIP+CIT+CAS
  CoMP: CIP+CIT+CAS+RE
note: Without CAS, every stage advances all five modes.

profiles:  # as in Table 3, with which it shares two cells
  demo:
    model: compact-nlvr
    ratios: [0.7]
    leave_out: [CIP, CIT, CIP+CIT+CAS, CIP+CIT+CAS+RE]
    train: scenes/train
    val: scenes/val
    val_items: 500
    steps: 200
    batch_size: 32
    calibration: scenes/val
    samples: 128
    settings:
      comp: {codes: 16, stages: 12}
    tasks: {scenes: 500}
    dev: {split: val}
  small:
    model: compact-nlvr
    ratios: [0.8]
    train: scenes/train
    val: scenes/val
    val_items: 500
    steps: 300
    seeds: 3
    batch_size: 32
    calibration: scenes/val
    samples: 256
    settings:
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
    ratios: [0.8]
    train: nlvr2/train
    val: nlvr2/val
    val_items: 6982
    batch_size: 32
    calibration: nlvr2/val
    samples: 1024
    settings:
      comp: {train.batch: 64, train.epochs: 32, warm_up: 0.0625, train.checkpointing: true}
    tasks: {nlvr2: null}
    dev: {split: val}
    whole_datasets: true
