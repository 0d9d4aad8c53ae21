#!/bin/bash
# Fills FOLDER with all that the image holds: Python, linenest at the versions in uv.lock, MPICH,
# MultiNest and PolyChord. Needs micromamba.
#
#   containers/install.sh FOLDER
set -euo pipefail
folder=$(realpath -m -- "$1")
cd "$(dirname "$0")/.."
export PIP_ROOT_USER_ACTION=ignore

micromamba create --yes --quiet --prefix "$folder/python" --channel conda-forge python=3.11 pip
python=$folder/python/bin/python
"$python" -m pip install --quiet "uv==0.14.0"
UV_PROJECT_ENVIRONMENT=$folder/python "$python" -m uv sync --quiet --frozen --inexact --no-dev \
    --no-editable --reinstall-package linenest --extra mpich --extra multinest --python "$python"
"$python" -m pip uninstall --quiet --yes uv
containers/install-samplers.sh "$folder" "$python"
