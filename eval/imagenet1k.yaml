title: ImageNet-1K
kind: zeroshot
dataset: imagenet1k
templates: open_clip  # the 80 of Radford et al. 2021
