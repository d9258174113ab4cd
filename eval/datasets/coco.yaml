# Lin et al. 2014; Chen et al. 2015. Karpathy's splits.
layout: train2014/ and val2014/, with coco_karpathy_{train,val,test}.json or dataset_coco.json,
address: https://cocodataset.org/#download and https://cs.stanford.edu/people/karpathy/deepimagesent/
splits:
  test:
    hub: clip-benchmark/wds_mscoco_captions
    revision: 3bf9ad5d280b03126293bcc691585015e29ce691
    files: test/*.tar
    rows: 5000
    gigabytes: 1
  calib:  # training images; from the hub, only the first shard, which holds thousands
    hub: clip-benchmark/wds_mscoco_captions
    revision: 3bf9ad5d280b03126293bcc691585015e29ce691
    files: train/0.tar
    gigabytes: 1
  train: {rows: 113287}  # with restval
  val: {rows: 5000}
