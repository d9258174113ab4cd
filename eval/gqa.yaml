title: GQA
kind: gqa
dataset: gqa
