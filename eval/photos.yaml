title: Demo photographs
kind: retrieval
dataset: photos
