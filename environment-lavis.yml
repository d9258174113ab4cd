# LAVIS, for the test that holds the reader of BLIP's .pth files to it. It needs transformers 4, so it cannot join
# environment.yml. Listed is what `import lavis` needs; the package itself goes in without its other requirements:
#   conda env create -f environment-lavis.yml
#   conda run -n vlmprune-lavis pip install --no-deps salesforce-lavis==1.0.2
#   VLMPRUNE_LAVIS_PYTHON=$(conda run -n vlmprune-lavis which python) bash tests/run.sh tests/test_blip_lavis.py
name: vlmprune-lavis
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.10
  - numpy=1.26
  - pytorch-cpu=2.5.1
  - torchvision=0.20.1=cpu*
  - pip
  - pip:
      - click  # spacy imports it without asking for it
      - decord
      - einops
      - fairscale==0.4.4
      - ftfy
      - iopath
      - matplotlib
      - numpy<2
      - omegaconf
      - opencv-python-headless==4.5.5.64
      - pandas
      - pycocoevalcap
      - scikit-image
      - spacy<3.8
      - timm==0.4.12
      - transformers==4.26.1
      - webdataset
