#!/bin/bash
# Usage: conda_install.sh ROOT PREFIX MICROMAMBA-ARGUMENT...
set -e
export MAMBA_ROOT_PREFIX=$1/cache/conda XDG_CACHE_HOME=$1/cache MAMBA_REGISTER_ENVS=false
# The driver is checked elsewhere, and may not be loaded yet.
export CONDA_OVERRIDE_CUDA=12
rm -rf "$2"
"$1/tools/micromamba" create --yes --quiet --prefix "$2" --override-channels "${@:3}" ||
  { rm -rf "$2" && false; }
