# Goyal et al. 2017. The test split here is the validation set, as the answers of test-dev are not public.
layout: >-
  val2014/, v2_OpenEnded_mscoco_val2014_questions.json and v2_mscoco_val2014_annotations.json
  (train2014 for the train split; for test-dev, test2015/ and the questions of test-dev2015 and test2015)
address: https://visualqa.org/download.html
splits:
  test:
    hub: lmms-lab-encoder/VQAv2
    revision: 32665d35052eb4a6d4414851c3c829a72754915a
    files: data/validation-*
    rows: 214354
    gigabytes: 35
  train:
    rows: 443757
  test-dev:  # without answers, for `eval --submit`
    rows: 107394
  demo:
    same_as: imagenet1k/demo
    question: What is this?
    choices: false
    note: The questions are not VQAv2's. Each of 20 labelled ImageNet photographs is asked about, and only its class name counts
  demo-dev:
    same_as: cifar10/demo
    question: What is this?
    choices: false
    note: The questions are not VQAv2's. Each of 20 labelled CIFAR-10 images is asked about, and only its class name counts
