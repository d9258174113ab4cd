title: Fashion-MNIST
kind: zeroshot
dataset: fashion-mnist
