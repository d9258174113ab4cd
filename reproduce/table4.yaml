# bash reproduce/table4.sh [--profile demo|small|paper] [--part NAME]. Costs and results: docs/comp.md.
# CoMP's and SJP's settings are not published for retrieval. They are MADTP's, with twice its epochs as on NLVR2.
# MADTP's temperature is solved, as `published` would move it by NLVR2's table.
name: clip-coco
title: CLIP's retrieval on COCO with fewer parameters or tokens
flops: true
reported:
  file: comp.csv
  paper: CoMP (CVPR 2026)
  table: Table 2
  model: CLIP
  sources: [CoMP paper summary (arXiv 2604.02956)]
  columns:
    - {title: TR@1, reported: [COCO retrieval, i2t_r1]}
    - {title: GFLOPs, reported: [COCO retrieval, gflops]}
methods: [random, upop, madtp, sjp, comp]
columns:
  - {metric: tr@1, title: TR@1}
  - {metric: tr@5, title: TR@5}
  - {metric: ir@1, title: IR@1}
  - {metric: ir@5, title: IR@5}
  - {metric: mean_recall, title: Mean recall}
mean: false

profiles:
  demo:
    model: google/siglip-base-patch16-224
    ratios: [0.4]
    leave_out: [upop, madtp, sjp, comp]
    calibration: imagenet1k/demo
    samples: 8
    split: demo
    tasks: {photos: null}
    dev: {tasks: [fashion-mnist, mnist], metric: top1}
  small:
    model: google/siglip-base-patch16-224
    ratios: [0.4]
    train: coco/calib
    steps: 200
    calibration: coco/calib
    samples: 32
    settings:  # 1.8e-6 is the papers' 1e-5 scaled by the root of the batch. UPop keeps 1e-5, as in Table 5
      upop: {train.batch: 4}
      madtp: {train.batch: 4, train.rate: 1.8e-6}
      sjp: {train.batch: 4, madtp.train.rate: 1.8e-6}
      comp: {train.batch: 4, train.rate: 1.8e-6, stages: 12}
    tasks: {coco: 150}
  paper:
    model: openai/clip-vit-large-patch14-336  # a stand-in: the paper starts from UPop's fine-tuned copy
    billions: 0.43
    protocol: published
    ratios: [0.5, 0.75]
    train: coco/train
    val: coco/val
    val_items: 1000
    batch_size: 32
    calibration: coco/val
    samples: 512
    settings:
      upop: {train.batch: 256, train.epochs: 18, interval: 200, train.checkpointing: true}
      madtp: {train.batch: 128, train.epochs: 5, control: solve, train.checkpointing: true}
      sjp: {train.batch: 128, train.epochs: 10, train.checkpointing: true}
      comp: {train.batch: 128, train.epochs: 10, train.checkpointing: true}
    at_ratio:
      0.5: {upop: {train.epochs: 12}}
    tasks: {coco: null}
    dev: {split: val}
    whole_datasets: true

parts:
  clip-flickr:
    title: CLIP's retrieval on Flickr30k with fewer parameters or tokens
    reported:
      columns: [{title: TR@1, reported: [Flickr30K, i2t_r1]}, {title: GFLOPs, reported: [Flickr30K, gflops]}]
    profiles:
      paper:
        train: flickr30k/train
        val: flickr30k/val
        calibration: flickr30k/val
        settings:
          upop: {train.batch: 256, train.epochs: 36, interval: 50, train.checkpointing: true}
          madtp: {train.batch: 128, train.epochs: 5, control: solve, train.checkpointing: true}
          sjp: {train.batch: 128, train.epochs: 10, train.checkpointing: true}
          comp: {train.batch: 128, train.epochs: 10, train.checkpointing: true}
        at_ratio:
          0.5: {upop: {train.epochs: 24}}
        tasks: {flickr30k: null}
  blip-coco:
    title: BLIP's retrieval on COCO with fewer parameters or tokens
    reported: {model: BLIP}
    profiles:
      paper:
        model: Salesforce/blip-itm-base-coco
        billions: 0.22
        stand_in: false
        ratios: [0.5, 0.7]
        val_items: 100  # every pair is re-ranked
        settings:
          upop: {train.batch: 256, train.epochs: 18, interval: 200, train.checkpointing: true}
          madtp: {train.batch: 256, train.epochs: 10, train.rate: 1.0e-7, control: solve, train.checkpointing: true}
          sjp: {train.batch: 256, train.epochs: 20, madtp.train.rate: 1.0e-7, train.checkpointing: true}
          comp: {train.batch: 256, train.epochs: 20, train.rate: 1.0e-7, train.checkpointing: true}
        at_ratio:
          0.5: {upop: {train.epochs: 12}, madtp: {train.epochs: 5}}
  blip-flickr:
    title: BLIP's retrieval on Flickr30k with fewer parameters or tokens
    reported:
      model: BLIP
      columns: [{title: TR@1, reported: [Flickr30K, i2t_r1]}, {title: GFLOPs, reported: [Flickr30K, gflops]}]
    profiles:
      paper:
        model: Salesforce/blip-itm-base-flickr
        billions: 0.22
        stand_in: false
        ratios: [0.5, 0.7]
        train: flickr30k/train
        val: flickr30k/val
        val_items: 100
        calibration: flickr30k/val
        settings:
          upop: {train.batch: 256, train.epochs: 36, interval: 50, train.checkpointing: true}
          madtp: {train.batch: 128, train.epochs: 10, train.rate: 1.0e-7, control: solve, train.checkpointing: true}
          sjp: {train.batch: 128, train.epochs: 20, madtp.train.rate: 1.0e-7, train.checkpointing: true}
          comp: {train.batch: 128, train.epochs: 20, train.rate: 1.0e-7, train.checkpointing: true}
        at_ratio:
          0.5: {upop: {train.epochs: 24}}
        tasks: {flickr30k: null}
