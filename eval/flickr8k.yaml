title: Flickr8k
kind: retrieval
dataset: flickr8k
