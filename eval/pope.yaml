title: POPE
kind: pope
dataset: pope
