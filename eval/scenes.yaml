title: Drawn scene pairs
kind: nlvr
dataset: scenes
