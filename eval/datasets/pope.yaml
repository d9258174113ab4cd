# Li et al. 2023, on 500 of COCO's validation images.
layout: coco_pope_{random,popular,adversarial}.json and COCO's val2014/
address: https://github.com/RUCAIBox/POPE
splits:
  test:
    hub: lmms-lab-encoder/POPE
    revision: 4db1276663dfa5eb8ad16a52d24c31a09e470896
    files: data/test-*
    rows: 9000
    llava_rows: 8910
    gigabytes: 0.3
