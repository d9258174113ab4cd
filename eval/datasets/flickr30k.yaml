# Young et al. 2014. Karpathy's splits.
layout: flickr30k-images/, with flickr30k_{train,val,test}.json or dataset_flickr30k.json,
address: https://shannon.cs.illinois.edu/DenotationGraph/ and https://cs.stanford.edu/people/karpathy/deepimagesent/
splits:
  test:
    hub: clip-benchmark/wds_flickr30k
    revision: f8af3ceee1b944bf761340682621dfafd23974d2
    files: test/*.tar
    rows: 1000
    gigabytes: 0.2
  calib:  # training images; from the hub, only the first shard
    hub: clip-benchmark/wds_flickr30k
    revision: f8af3ceee1b944bf761340682621dfafd23974d2
    files: train/0.tar
    gigabytes: 1
  train: {rows: 29000}
  val: {rows: 1014}
