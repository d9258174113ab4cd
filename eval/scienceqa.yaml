title: ScienceQA
kind: scienceqa
dataset: scienceqa
