title: Your images to caption
kind: captions
