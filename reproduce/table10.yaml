# bash reproduce/table10.sh [--profile demo|small|paper]. Costs and results: docs/tables.md.
title: Pruning time and memory
kind: timing
reported:
  file: porta.csv
  paper: PORTA (Kang et al., ECCV 2026)
  table: Table 8
  model: CLIP-ViT-bigG
  sources: [paper summary]
  variants: [""]
  note: Timed on one L40S.
methods: [magnitude, wanda, sparsegpt, ecoflap, multiflow, porta, porta-released]
columns:
  - {metric: seconds, title: Seconds, reported: ["", pruning_time_s]}
  - {metric: gigabytes, title: Peak GB}
mean: false
note: >-
  One run of each, in a fresh process with no cache; loading and saving are not timed.
  Memory is that of tensors on a GPU, and of the whole process on a CPU.

profiles:
  demo:
    model: google/siglip-base-patch16-224
    ratios: [0.4]
    calibration: photos
    samples: 16
    settings:
      ecoflap: {allocation.samples: 4}
  small:
    model: google/siglip-base-patch16-224
    ratios: [0.4]
    calibration: coco/calib
    samples: 128
  paper:
    model: laion/CLIP-ViT-bigG-14-laion2B-39B-b160k
    billions: 2.54
    stand_in: false
    protocol: published
    ratios: [0.6]
    calibration: coco/calib
    whole_datasets: true
