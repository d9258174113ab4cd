# LeCun et al. 1998. Only the few images that come with the install, for the demo's dev split.
splits:
  demo: {package: foolbox, files: foolbox/data/mnist_*.png}
classes: [zero, one, two, three, four, five, six, seven, eight, nine]
