# The Python of `scripts/test --all`. It is apart from the build's, since PyTorch pins a protobuf and a oneDNN of its own.
name: actorflow-tests
channels:
  - conda-forge
  - nodefaults
dependencies:
  # As in ../environment.yml
  - python 3.11.*
  - numpy
  - ml_dtypes
  - onnx 1.22.*
  - pytest
  # What the other tests need
  - pytorch-cpu
  - torchvision
  - transformers 5.*
  - fastapi
  - uvicorn
  - httpx
  - pip
  - pip:
    - onnxscript>=0.7  # conda-forge's is too old for its PyTorch.
    - onnxruntime>=1.32  # conda-forge's gets some of its own operators wrong.
