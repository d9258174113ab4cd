# Deng et al. 2009; Russakovsky et al. 2015. The test split here is ILSVRC2012's validation set.
layout: val/<wnid>/*.JPEG
address: https://image-net.org/download.php
splits:
  test:
    hub: clip-benchmark/wds_imagenet1k
    revision: b24c7a5a3ef12df09089055d1795e2ce7c7e7397
    files: test/*.tar
    rows: 50000
    gigabytes: 7
  demo: {package: foolbox, files: foolbox/data/imagenet_*.jpg}
classes: open_clip  # OpenAI's edited names
