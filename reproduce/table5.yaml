# bash reproduce/table5.sh [--profile demo|small|paper] [--part NAME]. Costs and results: docs/comp.md.
# CoMP's and SJP's settings are not published for these tasks. They are MADTP's, with twice its epochs as on NLVR2.
# MADTP's temperature is solved, as `published` would move it by NLVR2's table.
name: vqa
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
methods: [finetune, random, upop, madtp, sjp, comp]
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
    leave_out: [finetune, upop, madtp, sjp, comp]
    calibration: photos
    samples: 8
    split: demo
    tasks: {vqav2: null}
    dev: {split: demo-dev}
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
      madtp: {train.batch: 4, train.rate: 3.5e-6, ramp: 0, adjustments: 5}
      sjp: {train.batch: 4, madtp.train.rate: 3.5e-6}
      comp: {train.batch: 4, train.rate: 3.5e-6, stages: 12}
    tasks: {vqav2: 500}
  paper:
    model: Salesforce/blip-vqa-capfilt-large
    resolution: 480
    billions: 0.36
    stand_in: false
    protocol: published
    ratios: [0.5, 0.7]
    leave_out: [finetune]
    train: vqav2/train
    batch_size: 16
    calibration: vqav2/train
    samples: 512
    settings:
      upop: {train.batch: 256, train.epochs: 30, interval: 1000, train.checkpointing: true}
      madtp: {train.batch: 128, train.epochs: 3, control: solve, train.checkpointing: true}
      sjp: {train.batch: 128, train.epochs: 6, train.checkpointing: true}
      comp: {train.batch: 128, train.epochs: 6, train.checkpointing: true}
    at_ratio:
      0.5: {upop: {train.epochs: 20}}
    tasks: {vqav2: null}
    whole_datasets: true

parts:
  captions:
    title: COCO captions with fewer parameters or tokens
    reported:
      columns: [{title: CIDEr, reported: [COCO Caption, cider]}, {title: GFLOPs, reported: [COCO Caption, gflops]}]
    methods: [finetune, random, upop, madtp, sjp, pdrop-trained, comp]
    columns:
      - {metric: spice, title: SPICE}
      - {metric: bleu4, title: BLEU-4}
      - {metric: cider, title: CIDEr}
    note: ""
    profiles:
      small:  # a chat model, which UPop and MADTP do not prune. Its ratio is of the language tower's prefill
        model: HuggingFaceTB/SmolVLM-256M-Instruct
        resolution: 512
        ratios: [0.34]
        leave_out: [upop, madtp, sjp]
        train: coco/calib
        val_items: 32
        calibration: coco/calib
        samples: 4
        settings:
          finetune: {train.batch: 4, train.rate: 3.5e-6, train.projector: false}
          pdrop-trained: {train.batch: 4, train.rate: 3.5e-6, train.projector: false}
          comp: {train.batch: 4, train.rate: 3.5e-6, train.projector: false, stages: 12}
        tasks: {coco-captions: 100}
      paper:
        model: model_base_caption_capfilt_large.pth
        arch: blip-captioning
        address: https://storage.googleapis.com/sfr-vision-language-research/BLIP/models/model_base_caption_capfilt_large.pth
        billions: 0.25
        resolution: 384
        leave_out: [finetune, pdrop-trained]
        train: coco/train
        val: coco/val
        batch_size: 32
        calibration: coco/val
        settings:
          upop: {train.batch: 256, train.epochs: 16, interval: 100, train.checkpointing: true}
          madtp: {train.batch: 256, train.epochs: 5, control: solve, train.checkpointing: true}
          sjp: {train.batch: 256, train.epochs: 10, train.checkpointing: true}
          comp: {train.batch: 256, train.epochs: 10, train.checkpointing: true}
        at_ratio:
          0.5: {upop: {train.epochs: 10}}
        tasks: {coco-captions: null}
        dev: {split: val}
