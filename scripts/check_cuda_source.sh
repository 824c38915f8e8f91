#!/usr/bin/env bash
# What can be checked of the CUDA kernels without a GPU. Needs nvcc and GCC.
set -euo pipefail
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

echo "-- Register spills on sm_90"
nvcc -std=c++20 -O3 -Icsrc -arch=sm_90 -cubin -Werror all-warnings -Xptxas -v \
  csrc/cuda/api.cu -o "$work/kernels.cubin" 2>&1 | c++filt | awk '
  /Function properties for/ { name = $0; sub(/.*properties for (void )?/, "", name); sub(/\(.*/, "", name) }
  /spill stores/ { seen++; if ($5 + $9 > 0) { print name ":" $0; if (name ~ /<float/) bad++ } }
  /error/ { print }
  END { print seen + 0 " functions, " bad + 0 " with spills in float32"; exit !(seen && !bad) }'

harness() {
  c++ -std=c++20 -g1 -pthread -Wall -Wextra -Werror -Wno-unknown-pragmas -Icsrc "$@" \
    csrc/cuda/emulation/harness.cpp -o "$work/harness"
}
echo "-- Emulation"
harness -O2
"$work/harness"
echo "-- Emulation under AddressSanitizer and UndefinedBehaviorSanitizer"
harness -O1 -fsanitize=address,undefined -fno-sanitize-recover=all
"$work/harness" quick
echo "-- Emulation under ThreadSanitizer"
harness -O1 -fsanitize=thread
# Older ThreadSanitizers cannot start under the wide address randomisation of recent kernels.
fixed_addresses=(setarch "$(uname -m)" -R)
"${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()
TSAN_OPTIONS=halt_on_error=1 "${fixed_addresses[@]}" "$work/harness" quick
