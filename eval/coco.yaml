title: COCO
kind: retrieval
dataset: coco
