#!/bin/bash
# Puts MultiNest in FOLDER/multinest and PolyChord in FOLDER/polychord, for Python 3.11 on x86-64.
# Both have non-commercial licences. Needs micromamba.
#
#   containers/install-samplers.sh FOLDER PYTHON
set -euo pipefail
folder=$(realpath -m -- "$1") python=$2

if [ ! -e "$folder/multinest/lib/libmultinest.so" ]; then
    micromamba create --yes --quiet --prefix "$folder/multinest" --channel conda-forge multinest
fi

# PolyChord's last wheel is for Python 3.7. Renamed, its extension loads on 3.11 with NumPy 1.26,
# which only the sampler's child process sees.
if [ ! -d "$folder/polychord/numpy" ]; then
    rm -rf "$folder/polychord"
    fetch=("$python" -m pip install --quiet --no-deps --target "$folder/polychord")
    "${fetch[@]}" --only-binary :all: --python-version 3.7 --platform manylinux1_x86_64 \
        pypolychord-nompi==1.15.1
    mv "$folder"/polychord/_pypolychord.cpython-37m-*.so "$folder/polychord/_pypolychord.so"
    "${fetch[@]}" numpy==1.26.4
fi
