# bash reproduce/table13.sh [--profile demo|small|paper] [--part NAME]. It is in neither paper. Results: docs/tether.md.
name: chat
title: VQAv2 after one-shot pruning of a chat model
methods: [wanda, atv, owl, sparsegpt, alps, tether]
columns:
  - {metric: accuracy, title: Accuracy}
  - {metric: agreement, title: Same answer as dense}
mean: false
note: Under VQAv2's usual prompt, dense SmolVLM-256M seldom answers yes or no, which keeps its accuracy low.

profiles:
  demo:
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    resolution: 512  # one tile
    towers: [language]
    ratios: [0.5]
    leave_out: [owl, alps]
    calibration: photos
    samples: 4
    split: demo
    tasks: {vqav2: null}
    dev: {split: demo-dev}
  small:
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    resolution: 512
    towers: [language]
    ratios: [0.5, 0.6]
    calibration: coco/calib
    samples: 32
    tasks: {vqav2: 100}
  paper:
    model: Qwen/Qwen2-VL-2B-Instruct
    billions: 2.21
    towers: [language]
    ratios: [0.5, 0.6]
    calibration: coco/calib
    tasks: {vqav2: 5000}

parts:
  blip:
    title: VQAv2 after one-shot pruning of BLIP
    methods: [wanda, owl, sparsegpt, alps, tether]
    note: BLIP was trained on these questions, so its accuracy shows what is kept.
    profiles:
      small: {model: Salesforce/blip-vqa-base, resolution: 224, towers: null}
  ablation:
    title: Tether's parts
    methods:
      - method: sparsegpt
        label: "SparseGPT{}"
        choices:
          - "": {}
            ", varied data": {kind: varied}
            ", varied data, damping 0.5": {kind: varied, damping: 0.5}
      - method: tether
        label: "Tether{}"
        choices:
          - "": {}
            ", no variety": {images: 0}
            ", no gain": {gain: 0}
            ", no correction": {correction: 0}
            ", no sensitivity": {tokens: 0, coupling: 0, reach: 0}
    columns:
      - {task: cifar100, metric: top1, title: CIFAR-100}
      - {task: imagenet1k, metric: top1, title: ImageNet}
    mean: true
    note: Without sensitivity, G keeps its diagonal.
    profiles:
      small:
        model: google/siglip-base-patch16-224
        resolution: null
        towers: [vision]
        ratios: [0.6]
        tasks: {cifar100: 50, imagenet1k: 100}
        one_template: true
        present_classes: true
