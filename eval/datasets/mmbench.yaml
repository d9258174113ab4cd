# Liu et al. 2024. The test split here is the English dev set, with every rotation of each question's choices.
layout: mmbench_dev_20230712.tsv
address: https://github.com/open-compass/MMBench
splits:
  test:
    hub: lmms-lab-encoder/MMBench
    revision: 56ba1af8954932c4804bd3f522e05ed96e63b654
    files: en/dev-*
    rows: 4329
    llava_rows: 4377
    gigabytes: 0.1
