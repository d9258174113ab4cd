title: VQAv2
kind: vqa
dataset: vqav2
