# bash reproduce/table1.sh [--profile demo|small|paper]. Costs and results: docs/table1.md.
title: Zero-shot retrieval and classification after one-shot pruning
kind: sweep
reported:
  file: porta.csv
  paper: PORTA (Kang et al., ECCV 2026)
  table: Table 3
  model: CLIP-ViT-bigG
  sources: ["authors' README", paper summary]
methods: [magnitude, wanda, sparsegpt, ecoflap, multiflow, porta, porta-released]
columns:
  - {task: coco, metric: tr@1, title: TR@1, reported: [MSCOCO, TR@1]}
  - {task: coco, metric: tr@5, title: TR@5, reported: [MSCOCO, TR@5]}
  - {task: coco, metric: ir@1, title: IR@1, reported: [MSCOCO, IR@1]}
  - {task: coco, metric: ir@5, title: IR@5, reported: [MSCOCO, IR@5]}
  - {task: cifar10, metric: top1, title: CIFAR-10, reported: [CIFAR-10, accuracy]}
  - {task: cifar100, metric: top1, title: CIFAR-100, reported: [CIFAR-100, accuracy]}
  - {task: imagenet1k, metric: top1, title: ImageNet, reported: [ImageNet-1K, accuracy]}
  - {task: flowers102, metric: top1, title: Flowers, reported: [Flowers-102, accuracy]}

profiles:
  demo:
    model: google/siglip-base-patch16-224
    ratios: [0.4]
    calibration: photos
    samples: 16
    split: demo
    tasks: {cifar10: null, cifar100: null, imagenet1k: null}
    dev: {tasks: [fashion-mnist, mnist], metric: top1}
    one_template: true
    present_classes: true
    settings:
      ecoflap: {allocation.samples: 4}
  small:
    model: google/siglip-base-patch16-224
    ratios: [0.4, 0.5, 0.6]
    calibration: coco/calib
    samples: 128
    tasks: {coco: 150, cifar10: 250, cifar100: 250, imagenet1k: 250, flowers102: 250}
    one_template: true
  paper:
    model: laion/CLIP-ViT-bigG-14-laion2B-39B-b160k
    billions: 2.54
    stand_in: false
    protocol: published
    ratios: [0.55, 0.6, 0.65]
    calibration: coco/calib
    tasks: {coco: null, cifar10: null, cifar100: null, imagenet1k: null, flowers102: null}
    dev: {split: val, tasks: [coco]}
    whole_datasets: true
