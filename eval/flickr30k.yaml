title: Flickr30k
kind: retrieval
dataset: flickr30k
