#!/bin/bash
# Usage: install_python.sh TOOLS VERSION [MICROMAMBA OPTION...]
set -e
rm -rf "$1/python-$2"
export MAMBA_ROOT_PREFIX=$1/../cache/conda CONDA_PKGS_DIRS=$1/../cache/conda/pkgs
export XDG_CACHE_HOME=$1/../cache MAMBA_REGISTER_ENVS=false
"$1/micromamba" create --yes --quiet --prefix "$1/python-$2" --override-channels \
  --channel conda-forge "${@:3}" "python=$2"
"$1/python-$2/bin/python" -Ic 'import ssl'
