title: Flowers-102
kind: zeroshot
dataset: flowers102
template: a photo of a {}, a type of flower.
