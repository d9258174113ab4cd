# Nilsback and Zisserman 2008. The class names are those of CLIP_benchmark.
layout: jpg/, imagelabels.mat and setid.mat
address: https://www.robots.ox.ac.uk/~vgg/data/flowers/102/
splits:
  test:
    hub: clip-benchmark/wds_vtab-flowers  # no revision is known to pin; the fingerprint shows any change
    files: test/*.tar
    rows: 6149
    gigabytes: 1
classes: [
  pink primrose, hard-leaved pocket orchid, canterbury bells, sweet pea, english marigold, tiger lily, moon orchid,
  bird of paradise, monkshood, globe thistle, snapdragon, colt's foot, king protea, spear thistle, yellow iris,
  globe flower, purple coneflower, peruvian lily, balloon flower, giant white arum lily, fire lily,
  pincushion flower, fritillary, red ginger, grape hyacinth, corn poppy, prince of wales feathers, stemless gentian,
  artichoke, sweet william, carnation, garden phlox, love in the mist, mexican aster, alpine sea holly,
  ruby-lipped cattleya, cape flower, great masterwort, siam tulip, lenten rose, barbeton daisy, daffodil,
  sword lily, poinsettia, bolero deep blue, wallflower, marigold, buttercup, oxeye daisy, common dandelion, petunia,
  wild pansy, primula, sunflower, pelargonium, bishop of llandaff, gaura, geranium, orange dahlia,
  pink and yellow dahlia, cautleya spicata, japanese anemone, black-eyed susan, silverbush, californian poppy,
  osteospermum, spring crocus, bearded iris, windflower, tree poppy, gazania, azalea, water lily, rose, thorn apple,
  morning glory, passion flower, lotus, toad lily, anthurium, frangipani, clematis, hibiscus, columbine,
  desert-rose, tree mallow, magnolia, cyclamen, watercress, canna lily, hippeastrum, bee balm, air plant, foxglove,
  bougainvillea, camellia, mallow, mexican petunia, bromelia, blanket flower, trumpet creeper, blackberry lily]
