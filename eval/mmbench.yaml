title: MMBench
kind: mmbench
dataset: mmbench
