title: Your statements about pairs of images
kind: nlvr
