# bash reproduce/table7.sh [--profile demo|small|paper]. Costs and results: docs/tables.md.
title: Every score with every allocation
reported:
  file: porta.csv
  paper: PORTA (Kang et al., ECCV 2026)
  table: "ablation: score x allocation"
  model: CLIP-ViT-bigG
  sources: [paper summary]
  note: The method is the score.
methods:
  - method: porta
    label: "{} score, {} ratios"
    reported: ["{0}", "allocation={1}"]
    choices:
      - Magnitude: {score: magnitude}
        Wanda: {score: wanda}
        SparseGPT: {score: sparsegpt}
        Multiflow: {score: multiflow}
        PORTA: {score: porta}
        PORTA (released): {score: porta-released}
      - Uniform: {allocation: uniform}
        Multiflow: {allocation: multiflow}
        ECoFLaP: {allocation: ecoflap}
        PORTA: {allocation: porta}
        PORTA (released): {allocation: porta-released}
columns:
  - {task: cifar10, metric: top1, title: CIFAR-10, reported: [CIFAR-10, accuracy]}
  - {task: cifar100, metric: top1, title: CIFAR-100, reported: [CIFAR-100, accuracy]}
  - {task: imagenet1k, metric: top1, title: ImageNet, reported: [ImageNet-1K, accuracy]}
note: >-
  Each pairing of a score with ratios ranks within matrix rows, on dense inputs, and updates no weight.
  ECoFLaP's ratios are its authors' under either protocol.

profiles:
  demo:
    model: google/siglip-base-patch16-224
    ratios: [0.4]
    leave_out: [Magnitude, SparseGPT, ECoFLaP, PORTA (released)]
    calibration: photos
    samples: 16
    split: demo
    tasks: {cifar100: null}
    dev: {tasks: [fashion-mnist, mnist], metric: top1}
    one_template: true
    present_classes: true
  small:
    model: google/siglip-base-patch16-224
    ratios: [0.4]
    calibration: coco/calib
    samples: 128
    tasks: {cifar100: 250}
    one_template: true
  paper:
    model: laion/CLIP-ViT-bigG-14-laion2B-39B-b160k
    billions: 2.54
    stand_in: false
    protocol: published
    ratios: [0.6]
    calibration: coco/calib
    tasks: {cifar10: null, cifar100: null, imagenet1k: null}
    whole_datasets: true
