# From the checkout: conda env create -f environment.yml && conda activate vlmprune
name: vlmprune
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pip
  - pip:
      - -e .[dev]
