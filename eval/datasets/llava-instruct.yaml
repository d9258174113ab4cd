# Liu et al. 2024: the conversations that LLaVA-1.5 is tuned on. Read from disk only, as the hub's copy has no images.
layout: llava_v1_5_mix665k.json, beside coco/, gqa/, ocr_vqa/, textvqa/ and vg/,
address: https://github.com/haotian-liu/LLaVA#visual-instruction-tuning
splits:
  train: {}
