title: COCO
kind: retrieval
dataset: coco
rerank: 256
