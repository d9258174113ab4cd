# Xiao, Rasul and Vollgraf 2017. Only the few images that come with the install, for the demo's dev split.
splits:
  demo: {package: foolbox, files: foolbox/data/fashionMNIST_*.png}
classes: [t-shirt, pair of trousers, pullover, dress, coat, sandal, shirt, sneaker, bag, ankle boot]
