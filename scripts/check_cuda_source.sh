#!/usr/bin/env bash
# What can be checked of the CUDA kernels without a GPU. Needs nvcc, GCC, and a Python
# ($PYTHON, or python3) with nvidia-cuda-cuobjdump and nvidia-cuda-nvdisasm.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

echo "-- The machine code for sm_90"
nvcc -std=c++20 -O3 -Icsrc -arch=sm_90 -cubin -Werror all-warnings csrc/cuda/api.cu \
  -o "$work/kernels.cubin"
"${PYTHON:-python3}" scripts/read_sass.py "$work/kernels.cubin"

harness() {
  c++ -std=c++20 -g1 -pthread -Wall -Wextra -Werror -Wno-unknown-pragmas -Icsrc "$@" \
    csrc/cuda/emulation/harness.cpp -o "$work/harness"
}
echo "-- Emulation"
harness -O2
"$work/harness"
echo "-- Emulation under AddressSanitizer and UndefinedBehaviorSanitizer"
harness -O1 -fsanitize=address,undefined -fno-sanitize-recover=all
"$work/harness"
echo "-- Emulation under ThreadSanitizer"
harness -O1 -fsanitize=thread
# Older ThreadSanitizers cannot start under the wide address randomisation of recent kernels.
fixed_addresses=(setarch "$(uname -m)" -R)
"${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()
TSAN_OPTIONS=halt_on_error=1 "${fixed_addresses[@]}" "$work/harness"
