# bash reproduce/table12.sh [--profile demo|small|paper]. Costs and results: docs/tables.md.
title: Flickr retrieval after one-shot pruning
reported:
  file: porta.csv
  paper: PORTA (Kang et al., ECCV 2026)
  table: Table 4
  model: BLIP-base
  sources: ["authors' README"]
  note: Which recalls this mean covers is not known; the authors' code averages all six.
methods: [magnitude, wanda, sparsegpt, ecoflap, multiflow, porta, porta-released]
columns:
  - {metric: tr@1, title: TR@1}
  - {metric: tr@5, title: TR@5}
  - {metric: tr@10, title: TR@10}
  - {metric: ir@1, title: IR@1}
  - {metric: ir@5, title: IR@5}
  - {metric: ir@10, title: IR@10}
  - {metric: mean_recall, title: Mean recall, reported: [Flickr30k, mean_recall]}
mean: false
published:
  resolution: 224
  settings:
    ecoflap: {allocation.samples: 8, allocation.batch_size: 8, allocation.one_group: [vision]}

profiles:
  demo:
    model: google/siglip-base-patch16-224
    ratios: [0.45]
    leave_out: [ecoflap]
    calibration: imagenet1k/demo
    samples: 16
    split: demo
    tasks: {photos: null}
    dev: {tasks: [fashion-mnist, mnist], metric: top1}
  small:
    model: google/siglip-base-patch16-224
    ratios: [0.45]
    calibration: coco/calib
    samples: 128
    tasks: {flickr8k: 150}
  paper:
    model: model_base_14M.pth  # the pre-training checkpoint, which the hub lacks
    arch: blip-retrieval
    address: https://storage.googleapis.com/sfr-vision-language-research/BLIP/models/model_base_14M.pth
    stand_in: false
    protocol: published
    ratios: [0.45]
    calibration: flickr30k/calib
    tasks: {flickr30k: null}
    dev: {split: val}
    whole_datasets: true
