#!/bin/bash
# Usage: uv_from_pip.sh PYTHON REQUIREMENT TARGET
set -e
trap 'rm -rf "$3.$$"' EXIT
PIP_USER=0 PIP_REQUIRE_VIRTUALENV=0 "$1" -m pip install --quiet --no-cache-dir --retries 1 \
  --only-binary :all: --disable-pip-version-check --target "$3.$$" "$2"
mv -f "$3.$$/bin/uv" "$3"
