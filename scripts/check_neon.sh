#!/usr/bin/env bash
# Cross-compiles for 64-bit Arm, and runs the kernel tests on the NEON path under qemu-user.
#
#   micromamba create -p /tmp/arm --platform linux-aarch64 -c conda-forge python=3.11
#   scripts/check_neon.sh /tmp/arm [OPTIONS FOR PYTEST]
#
# It needs Debian's g++-aarch64-linux-gnu and qemu-user.
set -euo pipefail
prefix=$(realpath "${1:?Give the folder of an aarch64 Python}")
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# A plain processor: the default one has features that are very slow to emulate.
printf '#!/bin/sh\nexec qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu %q "$@"\n' "$prefix/bin/python3" > "$work/python"
chmod +x "$work/python"
version=$("$work/python" -c 'import sys; print("%d.%d" % sys.version_info[:2])')
python3 -m venv "$work/tools"
PATH="$work/tools/bin:$PATH"
pip install --quiet cmake ninja pybind11
# Under any other name, Hypothesis would spend minutes parsing these packages as our own.
pip install --quiet --target "$work/site-packages" --python-version "$version" --only-binary :all: \
  --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
  hypothesis matplotlib narwhals pandas pytest scikit-learn tqdm

cmake -S . -B "$work/build" -G Ninja --log-level WARNING -DCMAKE_BUILD_TYPE=Release \
  -DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++ -DPython_EXECUTABLE="$work/python" \
  -Dpybind11_DIR="$(pybind11-config --cmakedir)" -DSTABLEFIT_CUDA=OFF -DSTABLEFIT_WERROR=ON
cmake --build "$work/build"
cp -r python/stablefit "$work/site-packages"
cmake --install "$work/build" --prefix "$work/site-packages"
mkdir "$work/site-packages/stablefit-0.dist-info"
printf 'Name: stablefit\nVersion: 0\n' > "$work/site-packages/stablefit-0.dist-info/METADATA"

export PYTHONPATH="$work/site-packages"
unset OPENBLAS_CORETYPE
"$work/python" -c 'import stablefit as sf; print(info := sf.build_info()); assert info["simd"] == "neon"'
"$work/python" -m pytest -q -p no:cacheprovider tests/kernels "${@:2}"
