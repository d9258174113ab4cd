# bash reproduce/table5.sh [--profile demo|small|paper]. Costs and results: docs/training.md.
title: VQAv2 with fewer parameters or tokens
flops: true
reported:
  file: comp.csv
  paper: CoMP (CVPR 2026)
  table: Table 2
  model: BLIP
  sources: [CoMP paper summary (arXiv 2604.02956)]
  columns:
    - {title: Test-dev accuracy, reported: [VQAv2, test_dev_acc]}
    - {title: GFLOPs, reported: [VQAv2, gflops]}
methods: [finetune, upop, madtp, random]
columns:
  - {metric: accuracy_yes_no, title: Yes/no}
  - {metric: accuracy_number, title: Number}
  - {metric: accuracy_other, title: Other}
  - {metric: accuracy, title: Accuracy}
mean: false
note: BLIP was trained on all of VQAv2 that has public answers, so a score on VQAv2 shows what is kept, not how well it generalises.

profiles:
  demo:
    model: Salesforce/blip-vqa-base
    resolution: 224
    ratios: [0.5]
    leave_out: [finetune, upop, madtp]
    calibration: photos
    samples: 8
    split: demo
    tasks: {vqav2: null}
  small:
    model: Salesforce/blip-vqa-base
    resolution: 224
    ratios: [0.5]
    train: vqav2/train
    steps: 200
    calibration: vqav2/train
    samples: 32
    settings:
      # 3.5e-6 is the paper's 2e-5 scaled by the root of the batch, and gave MADTP the better first validation score.
      # UPop keeps 2e-5, as it has a cut to recover from; no other rate was tried for it.
      finetune: {train.batch: 4, train.rate: 3.5e-6}
      upop: {train.batch: 4}
      madtp: {train.batch: 4, train.rate: 3.5e-6}
    tasks: {vqav2: 500}
  paper:
    model: Salesforce/blip-vqa-capfilt-large
    resolution: 480
    stand_in: false
    ratios: [0.5, 0.7]
    leave_out: [finetune]
    train: vqav2/train
    batch_size: 16
    calibration: vqav2/train
    samples: 512
    settings:
      upop: {train.batch: 256, train.epochs: 20, interval: 1000, train.checkpointing: true}
      madtp: {train.batch: 128, train.epochs: 3, adjustments: 3, train.checkpointing: true}
    tasks: {vqav2: null}
    whole_datasets: true
