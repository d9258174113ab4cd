# Hodosh, Young and Hockenmaier 2013. A stand-in for Flickr30k, read from disk only.
layout: the images and captions, as test.parquet with the columns image and captions,
address: https://hockenmaier.cs.illinois.edu/8k-pictures.html
splits:
  test: {}
