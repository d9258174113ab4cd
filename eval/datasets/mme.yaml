# Fu et al. 2023.
layout: MME_Benchmark_release_version/
address: https://github.com/BradyFU/Awesome-Multimodal-Large-Language-Models/tree/Evaluation
splits:
  test:
    hub: lmms-lab-encoder/MME
    revision: d6c9023f017b564f7b3ccccf5348166bce8fdbcd
    files: data/test-*
    rows: 2374
    gigabytes: 1
