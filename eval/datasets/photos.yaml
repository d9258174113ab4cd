# Photographs that scikit-image ships, for calibration without a download. The captions are model-written.
splits:
  calib:
    package: scikit-image
    files: skimage/data
    captions:
      astronaut.png: A smiling astronaut in an orange suit sits between a flag and a model of the space shuttle.
      brick.png: A grey brick wall.
      camera.png: A man in a dark coat looks through a camera on a tripod.
      chelsea.png: The face of a tabby cat with green eyes.
      clock_motion.png: A blurry photo of a round clock on a wall.
      coffee.png: A cup of espresso with a spoon on a red saucer.
      coins.png: Four rows of old coins on a dark background.
      grass.png: A black and white close-up of grass.
      gravel.png: Small stones cover the ground.
      hubble_deep_field.jpg: Hundreds of galaxies in the black sky.
      ihc.png: Brown and blue stained tissue under a microscope.
      moon.png: Craters on the surface of the moon.
      motorcycle_left.png: A red motorcycle parked in a garage next to shelves and a bench.
      page.png: A photo of a page of printed text.
      retina.jpg: Blood vessels at the back of a human eye.
      rocket.jpg: A white rocket stands on its launch pad at dusk.
  demo:
    same_as: photos/calib
    note: Retrieval is among the 16 photographs of photos/calib, whose captions are model-written
