#!/usr/bin/env bash
# On a machine with a GPU: build, test, benchmark, and run compute-sanitizer, most telling first.
#
#   scripts/check_gpu.sh [FOLDER]
#
# The log and the JSON results go in FOLDER (default: $OUT, or build/gpu-results). The build stays in
# $BUILD (default: build/gpu), and later runs compile only what has changed. It uses no network.
# Each step has a time limit, and none starts after $LIMIT seconds (default: 540).
#
# It needs nvcc, and a Python ($PYTHON, or python3) with a CUDA build of torch, the package's
# dependencies, its "test" extra, scikit-build-core, pybind11, and CMake. Missing packages are taken
# from the wheels in $WHEELS (default: .whl), if that folder exists.
set -uo pipefail
results=$(realpath -m "${1:-${OUT:-build/gpu-results}}")
cd "$(dirname "$0")/.." || exit 1
python=${PYTHON:-python3} wheels=${WHEELS:-.whl} limit=${LIMIT:-540} failed=()
build=$(realpath -m "${BUILD:-build/gpu}")
mkdir -p "$results" "$build/site" || exit 1
export PYTHONPATH="$build/site" PATH="$build/site/bin:$PATH" PYTHONUNBUFFERED=1

step() {
  local left=$((limit - SECONDS))
  printf '\n== %s (at %d s)\n' "$1" "$SECONDS"
  ((left > 0)) || { failed+=("$1 (no time left)"); return 1; }
  timeout $(($2 < left ? $2 : left)) "${@:3}" || { failed+=("$1"); return 1; }
}

main() {
  local install=("$python" -m pip install --quiet --no-index --no-deps --upgrade --target "$build/site")
  nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv
  nvcc --version | tail -n 2
  "$python" -c 'import sys, torch; print(sys.version, "torch", torch.__version__, torch.version.cuda)'
  CUDAARCHS=$("$python" -c 'import torch; print("%d%d" % torch.cuda.get_device_capability())' 2>/dev/null) ||
    { echo "$python has no PyTorch that sees a GPU."; return 1; }
  export CUDAARCHS
  if [ -d "$wheels" ] && [ ! -e "$build/has-wheels" ]; then
    step "Wheels" 40 "${install[@]}" "$wheels"/*.whl && touch "$build/has-wheels" || return 1
  fi
  step "Build for sm_$CUDAARCHS" 150 "${install[@]}" --no-build-isolation . \
    -Cbuild-dir="$build/sm_$CUDAARCHS" -Ccmake.define.STABLEFIT_CUDA=ON || return 1

  benchmark() { step "Benchmark: $1" "$2" "$python" benchmarks/kernels/gpu.py --only "$1" --json "$results/$1.json"; }
  tests() { step "$1" 70 "$python" -m pytest -q --tb=short tests/pytorch/test_cuda.py -k "$2"; }
  tests "GPU tests, with the trainer and TF32" "gpu and not graphs"
  benchmark eager 50
  benchmark dispatch 50
  benchmark jobs 60
  if command -v compute-sanitizer >/dev/null; then
    # The self-check launches every kernel. Without torch's cache, each tensor is its own allocation.
    local check='import torch; from stablefit._backend.cuda import _kernels, check, launch, dispatch
check.self_check(launch.Kernels(_kernels, dispatch.WIDEST), torch.device("cuda", 0))'
    for tool in memcheck racecheck synccheck; do
      PYTORCH_NO_CUDA_MEMORY_CACHING=1 step "compute-sanitizer $tool" 40 compute-sanitizer \
        --tool "$tool" --error-exitcode 1 --kernel-name kns=stablefit "$python" -c "$check"
    done
  else
    failed+=("compute-sanitizer (not installed)")
  fi
  tests "CUDA graphs" "graphs"
  benchmark compiled 150

  printf '\n== Finished in %d s. The results are in %s\n' "$SECONDS" "$results"
  if ((${#failed[@]})); then printf 'FAILED: %s\n' "${failed[@]}"; return 1; fi
}
main 2>&1 | tee "$results/log.txt"
