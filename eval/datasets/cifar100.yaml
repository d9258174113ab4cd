# Krizhevsky, Nair and Hinton 2009.
layout: cifar-100-python/
address: https://www.cs.toronto.edu/~kriz/cifar.html
splits:
  test:
    hub: mteb/cifar100
    revision: ac5511f885f65fb75d31a9d8810a8440913f7721
    files: "*test*.parquet"
    rows: 10000
    gigabytes: 0.03
  demo: {package: foolbox, files: foolbox/data/cifar100_*.png}
classes: [
  apple, aquarium_fish, baby, bear, beaver, bed, bee, beetle, bicycle, bottle, bowl, boy, bridge, bus, butterfly,
  camel, can, castle, caterpillar, cattle, chair, chimpanzee, clock, cloud, cockroach, couch, crab, crocodile, cup,
  dinosaur, dolphin, elephant, flatfish, forest, fox, girl, hamster, house, kangaroo, keyboard, lamp, lawn_mower,
  leopard, lion, lizard, lobster, man, maple_tree, motorcycle, mountain, mouse, mushroom, oak_tree, orange, orchid,
  otter, palm_tree, pear, pickup_truck, pine_tree, plain, plate, poppy, porcupine, possum, rabbit, raccoon, ray,
  road, rocket, rose, sea, seal, shark, shrew, skunk, skyscraper, snail, snake, spider, squirrel, streetcar,
  sunflower, sweet_pepper, table, tank, telephone, television, tiger, tractor, train, trout, tulip, turtle,
  wardrobe, whale, willow_tree, wolf, woman, worm]
