# bash reproduce/table9.sh [--profile demo|small|paper]. Costs and results: docs/tables.md.
title: The source and size of the calibration set
kind: calibration
reported:
  file: porta.csv
  paper: PORTA (Kang et al., ECCV 2026)
  table: Figure 4
  model: CLIP-ViT-bigG
  sources: ["authors' README", paper summary]
  columns:
    - {title: Spread over sources (%), reported: ["", calibration_source_spread_pct]}
  note: Our sources name neither the figure's model nor its sparsity or task; the model is our assumption.
methods: [wanda, sparsegpt, porta, porta-released]
columns:
  - {task: cifar10, metric: top1, title: CIFAR-10}
  - {task: cifar100, metric: top1, title: CIFAR-100}

profiles:
  demo:
    model: google/siglip-base-patch16-224
    ratios: [0.4]
    leave_out: [sparsegpt]
    calibration: photos/calib
    samples: 8
    more_draws: {sources: [imagenet1k/demo], samples: [4]}
    seeds: 2
    split: demo
    tasks: {cifar100: null}
    dev: {tasks: [fashion-mnist, mnist], metric: top1}
    one_template: true
    present_classes: true
  small:
    model: google/siglip-base-patch16-224
    ratios: [0.4]
    calibration: coco/test  # coco/calib has too few images for seeds to differ at 256; no COCO item is scored here
    samples: 64
    more_draws: {sources: [flickr8k/test], samples: [16, 256]}
    seeds: 3
    tasks: {cifar100: 250}
    one_template: true
  paper:
    model: laion/CLIP-ViT-bigG-14-laion2B-39B-b160k
    billions: 2.54
    stand_in: false
    protocol: published
    ratios: [0.6]
    calibration: coco/calib
    more_draws: {sources: [flickr30k/calib, visual-genome/calib], samples: [16, 32, 64, 128, 256, 512, 1024, 2048]}
    seeds: 3
    tasks: {cifar10: null, cifar100: null}
    whole_datasets: true
