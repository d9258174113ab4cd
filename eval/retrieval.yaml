title: Your captioned images
kind: retrieval
