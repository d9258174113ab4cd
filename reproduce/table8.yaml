# bash reproduce/table8.sh [--profile demo|small|paper]. Costs and results: docs/tables.md.
title: PORTA's assumptions, and its exponent
reported:
  file: porta.csv
  paper: PORTA (Kang et al., ECCV 2026)
  table: "ablation: assumptions"
  model: CLIP-ViT-bigG
  sources: [paper summary]
methods:
  - method: porta
    label: PORTA, {}
    reported:
      PORTA, as printed: [PORTA, full method]
      PORTA, full covariance: [PORTA, full covariance]
    choices:
      - as printed: {}
        zero mean assumed: {score.centred: false, allocation.centred: false}
        full covariance: {allocation: porta-covariance}
        α = 10: {allocation.alpha: 10}
        α = 100: {allocation.alpha: 100}
  - method: porta-released
    label: PORTA (released), {}
    reported:
      PORTA (released), as it is: [PORTA, full method]
      PORTA (released), mean-centred: [PORTA, mean centering]
    choices:
      - as it is: {}
        mean-centred: {score.centred: true, allocation.centred: true}
        α = 10: {allocation.alpha: 10}
        α = 100: {allocation.alpha: 100}
columns:
  - {metric: tr@1, title: TR@1, reported: [MSCOCO, TR@1]}
  - {metric: tr@5, title: TR@5, reported: [MSCOCO, TR@5]}
  - {metric: ir@1, title: IR@1, reported: [MSCOCO, IR@1]}
  - {metric: ir@5, title: IR@5, reported: [MSCOCO, IR@5]}

profiles:
  demo:
    model: google/siglip-base-patch16-224
    ratios: [0.4]
    leave_out: [α = 10]
    calibration: imagenet1k/demo
    samples: 16
    split: demo
    tasks: {photos: null}
    dev: {tasks: [fashion-mnist, mnist], metric: top1}
  small:
    model: google/siglip-base-patch16-224
    ratios: [0.4]
    calibration: coco/calib
    samples: 128
    tasks: {coco: 150}
  paper:
    model: laion/CLIP-ViT-bigG-14-laion2B-39B-b160k
    billions: 2.54
    stand_in: false
    protocol: published
    ratios: [0.6]
    calibration: coco/calib
    tasks: {coco: null}
    dev: {split: val}
    whole_datasets: true
