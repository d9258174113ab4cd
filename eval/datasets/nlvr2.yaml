# Suhr et al. 2019. The val split here is dev, and the test split is the public one, test-P.
layout: train.json, dev.json and test1.json (or BLIP's nlvr_{train,dev,test}.json), with images/train/, dev/ and test1/,
address: https://github.com/lil-lab/nlvr/tree/master/nlvr2
splits:
  train:
    hub: pingzhili/nlvr2
    revision: 6ad9994db49bf1162feaecacc5554e5ca4a36487
    files: "*train*.parquet"
    rows: 86373
  val:
    hub: pingzhili/nlvr2
    revision: 6ad9994db49bf1162feaecacc5554e5ca4a36487
    files: "*validation*.parquet"
    rows: 6982
  test:
    hub: pingzhili/nlvr2
    revision: 6ad9994db49bf1162feaecacc5554e5ca4a36487
    files: "*test*.parquet"
    rows: 6967
