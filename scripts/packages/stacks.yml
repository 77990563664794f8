# scripts/test --stacks, from conda-forge.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - rdma-core=65.0
  - ucx=1.22
