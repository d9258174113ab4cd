# Krishna et al. 2017. For calibration, on the phrases that describe each image's regions. Read from disk only.
layout: VG_100K/, VG_100K_2/, image_data.json and region_descriptions.json
address: https://homes.cs.washington.edu/~ranjay/visualgenome/api.html
splits:
  calib: {}
