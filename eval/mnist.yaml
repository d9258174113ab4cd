title: MNIST
kind: zeroshot
dataset: mnist
template: a photo of the handwritten digit {}.
