title: Smaller image
summary: A control that scales the image down.
steps:
  - kind: tokens
    policy: downscale
