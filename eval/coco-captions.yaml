title: COCO captions
kind: captions
dataset: coco
