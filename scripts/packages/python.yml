# scripts/test --python and scripts/lint, from conda-forge.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.13
  - mypy
  - nanobind>=2.4,<3
  - numpy
  - pip
  - pytest
  - pytest-timeout
  - pytorch-cpu
  - scikit-build-core>=0.11
