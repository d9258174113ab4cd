# bash reproduce/table2.sh [--profile demo|small|paper]. Costs and results: docs/tables.md.
title: ScienceQA after one-shot pruning
reported:
  file: porta.csv
  paper: PORTA (Kang et al., ECCV 2026)
  table: Table 5
  model: Qwen2-VL
  sources: ["authors' README", paper summary]
  note: The model is shown no true image, and TXT and NO are not ScienceQA's own categories.
methods: [magnitude, wanda, sparsegpt, ecoflap, multiflow, porta, porta-released]
columns:
  - {metric: accuracy_NAT, title: NAT, reported: [ScienceQA, accuracy_NAT]}
  - {metric: accuracy_SOC, title: SOC, reported: [ScienceQA, accuracy_SOC]}
  - {metric: accuracy_LAN, title: LAN, reported: [ScienceQA, accuracy_LAN]}
  - {metric: accuracy_TXT, title: TXT, reported: [ScienceQA, accuracy_TXT]}
  - {metric: accuracy_IMG, title: IMG, reported: [ScienceQA, accuracy_IMG]}
  - {metric: accuracy_NO, title: "NO", reported: [ScienceQA, accuracy_NO]}
  - {metric: accuracy_G1-6, title: G1-6, reported: [ScienceQA, accuracy_G1-6]}
  - {metric: accuracy_G7-12, title: G7-12, reported: [ScienceQA, accuracy_G7-12]}
  - {metric: accuracy, title: Average, reported: [ScienceQA, accuracy]}
mean: false
note: An unparsed reply counts as wrong.
published:
  layers: [mlp]
  resolution: 336
  settings:
    sparsegpt: {solver.update: true}  # here the release does load the new weights
    ecoflap: {allocation.samples: 128, allocation.batch_size: 2, allocation.one_group: [vision]}

profiles:
  demo:
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    resolution: 512  # one tile
    ratios: [0.3]
    leave_out: [ecoflap]
    calibration: photos
    samples: 8
    split: demo
    tasks: {scienceqa: null}
    dev: {split: demo-dev}
  small:
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    resolution: 512
    ratios: [0.3]
    calibration: coco/calib
    samples: 128
    tasks: {scienceqa: 250}
  paper:
    model: Qwen/Qwen2-VL-2B-Instruct
    billions: 2.21
    stand_in: false
    protocol: published
    ratios: [0.5]
    calibration: coco/calib
    tasks: {scienceqa: null}
    dev: {split: val}
    whole_datasets: true
