# Singh et al. 2019. The test split here is the validation set.
layout: TextVQA_0.5.1_val.json, TextVQA_Rosetta_OCR_v0.2_val.json and train_images/
address: https://textvqa.org/dataset/
splits:
  test:
    hub: lmms-lab-encoder/textvqa
    revision: 9c0699cd19768ac5ab97568f6b3cbac4c0062884
    files: data/validation-*
    rows: 5000
    gigabytes: 1
