# Lu et al. 2022. No revision of the hub's copy is known to pin; the fingerprint shows any change.
layout: problems.json, pid_splits.json and images/<split>/<id>/image.png
address: https://scienceqa.github.io/
splits:
  test:
    hub: derek-thomas/ScienceQA
    files: "*test*.parquet"
    rows: 4241
    gigabytes: 0.2
  calib:  # the training questions, of which calibration takes those with an image
    hub: derek-thomas/ScienceQA
    files: "*train*.parquet"
    rows: 12726
    gigabytes: 0.4
  train:
    hub: derek-thomas/ScienceQA
    files: "*train*.parquet"
    rows: 12726
    gigabytes: 0.4
  val:
    hub: derek-thomas/ScienceQA
    files: "*validation*.parquet"
    rows: 4241
    gigabytes: 0.2
  demo:
    same_as: imagenet1k/demo
    question: Which of these is shown in the picture?
    note: The questions are not ScienceQA's, but 20 with four choices, made by rule from labelled ImageNet photographs
  demo-dev:
    same_as: cifar10/demo
    question: Which of these is shown in the picture?
    note: The questions are not ScienceQA's, but 20 with four choices, made by rule from labelled CIFAR-10 images
