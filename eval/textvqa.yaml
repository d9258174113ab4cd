title: TextVQA
kind: textvqa
dataset: textvqa
