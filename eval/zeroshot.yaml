title: Your labelled images
kind: zeroshot
