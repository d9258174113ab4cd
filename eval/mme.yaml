title: MME
kind: mme
dataset: mme
