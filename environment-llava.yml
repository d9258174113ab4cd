# LLaVA's own package, against which tests/test_llava_original.py proves our reader; see docs/formats.md.
# It is installed without its dependencies, which include CUDA and a web server. Those that it imports are listed here.
#   conda env create -f environment-llava.yml
#   conda run -n vlmprune-llava pip install --no-deps llava-torch==1.2.2.post1
name: vlmprune-llava
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - pytorch-cpu=2.0
  - numpy<2
  - pip
  - pip:
      - accelerate==0.21.0
      - pillow
      - protobuf
      - sentencepiece==0.1.99
      - tokenizers==0.15.0
      - transformers==4.36.2
