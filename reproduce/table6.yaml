# bash reproduce/table6.sh [--profile demo|small|paper]. Costs and results: docs/comp.md.
title: Chat models with fewer parameters or tokens
flops: true
reported:
  file: comp.csv
  paper: CoMP (CVPR 2026)
  table: Table 3
  model: LLaVA-v1.5-7B
  sources: [CoMP paper summary (arXiv 2604.02956)]
  columns:
    - {title: Average score, reported: [benchmark average, avg_score]}
    - {title: TFLOPs, reported: [benchmark average, tflops]}
  note: The summary does not name the six benchmarks of the average.
methods: [fastv, pdrop, dart, visionzip, random, downscale, pdrop-trained, dart-trained, visionzip-trained, comp]
columns:
  - {task: gqa, metric: accuracy, title: GQA}
  - {task: mmbench, metric: accuracy, title: MMBench}
  - {task: mme, metric: perception, title: MME-P, out_of: 2000}
  - {task: textvqa, metric: accuracy, title: TextVQA}
  - {task: vqav2, metric: accuracy, title: VQAv2}
  - {task: scienceqa, metric: accuracy_IMG, title: ScienceQA-IMG}
  - {task: pope, metric: f1, title: POPE}
mean: false
note: The ratio and GMACs are those of the language tower's prefill, for prompts with an image.

profiles:
  demo:
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    resolution: 512  # one tile
    ratios: [0.34]
    leave_out: [pdrop-trained, dart-trained, visionzip-trained, comp]
    calibration: photos
    samples: 2
    split: demo
    tasks: {scienceqa: null}
    dev: {split: demo-dev}
  small:
    model: HuggingFaceTB/SmolVLM-256M-Instruct
    resolution: 1024  # five tiles, so that the image is most of a prompt
    ratios: [0.575]  # downscale can meet it, with 5 × 5 of a tile's 8 × 8 tokens
    leave_out: [dart-trained, visionzip-trained]
    train: vqav2/train
    val_items: 24
    steps: 200
    calibration: coco/calib
    samples: 4
    settings:
      pdrop-trained: {train.batch: 4, train.rate: 3.5e-6, train.projector: false, train.checks: 2}
      comp: {train.batch: 4, train.rate: 3.5e-6, train.projector: false, train.checks: 2, stages: 12}
    tasks: {pope: 540, scienceqa: 200}
  paper:
    model: llava-hf/llava-1.5-7b-hf
    billions: 7.06
    stand_in: false
    protocol: published
    ratios: [0.46, 0.62]
    leave_out: [downscale]  # it has too few sizes to meet these ratios
    calibration: coco/calib
    samples: 8
    train: llava-instruct
    batch_size: 16
    settings:
      pdrop-trained: {train.checkpointing: true, train.shard: true}
      dart-trained: {train.checkpointing: true, train.shard: true}
      visionzip-trained: {train.checkpointing: true, train.shard: true}
      comp: {train.epochs: 1, train.batch: 128, train.warmup: 0.03, train.checkpointing: true, train.shard: true}
    tasks: {gqa: null, mmbench: null, mme: null, textvqa: null, vqav2: null, scienceqa: null, pope: null}
    dev: {split: val, tasks: [scienceqa]}
    whole_datasets: true
