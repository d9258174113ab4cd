# Hudson and Manning 2019. The test split here is the balanced test-dev set.
layout: testdev_balanced_questions.json and images/
address: https://cs.stanford.edu/people/dorarad/gqa/download.html
splits:
  test:
    hub: lmms-lab-encoder/GQA
    revision: a6e72d6e1b912da88af8b2f9eba05d5ea8ec2dd8
    files: testdev_balanced_*/*.parquet  # the questions and the images lie apart
    rows: 12578
    gigabytes: 0.1
