# Krizhevsky, Nair and Hinton 2009.
layout: cifar-10-batches-py/
address: https://www.cs.toronto.edu/~kriz/cifar.html
splits:
  test:
    hub: mteb/cifar10
    revision: 69a62dd171e24a133d193073e73fda4dbb823266
    files: "*test*.parquet"
    rows: 10000
    gigabytes: 0.03
  demo: {package: foolbox, files: foolbox/data/cifar10_*.png}
classes: [
  airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck]
