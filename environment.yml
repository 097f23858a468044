# The full GPU environment, for a CUDA 13 driver. From this directory: conda env create -f environment.yml
name: gpu-mlrisk
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.14
  - pip
  - pip:
      # One resolver installs every library: cuML limits Numba, NumPy and pandas, and brings a CuPy
      # wheel that a second CuPy from conda would overwrite.
      - -e .[cuda13,cuml,dask,test]
