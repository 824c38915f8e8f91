#!/usr/bin/env bash
# On a machine with a GPU: build, test, run compute-sanitizer, and benchmark. It uses no network and
# installs nothing outside a temporary folder. Every step has a time limit; they add up to 470 s.
#
# It needs nvcc, and a Python ($PYTHON, or python3) with a CUDA build of torch, the package's
# dependencies, its "test" extra, scikit-build-core, pybind11, and CMake. Missing packages are taken
# from the wheels in $WHEELS (default: .whl), if that folder exists.
set -uo pipefail
cd "$(dirname "$0")/.." || exit 1
python=${PYTHON:-python3} wheels=${WHEELS:-.whl} failed=()
site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
export PYTHONPATH="$site" PATH="$site/bin:$PATH" PYTHONUNBUFFERED=1

step() {
  printf '\n== %s (at %d s)\n' "$1" "$SECONDS"
  timeout "$2" "${@:3}" || { failed+=("$1"); return 1; }
}
install=("$python" -m pip install --quiet --no-index --no-deps --target "$site")

CUDAARCHS=$("$python" -c 'import torch; print("%d%d" % torch.cuda.get_device_capability())' 2>/dev/null) ||
  { echo "$python has no PyTorch that sees a GPU." >&2; exit 1; }
export CUDAARCHS
if [ -d "$wheels" ]; then step "Wheels" 30 "${install[@]}" "$wheels"/*.whl || exit 1; fi
step "Build for sm_$CUDAARCHS" 110 "${install[@]}" --no-build-isolation . -Ccmake.define.STABLEFIT_CUDA=ON || exit 1

tests=("$python" -m pytest -q tests/pytorch/test_cuda.py)
step "GPU tests" 60 "${tests[@]}" -k gpu
if command -v compute-sanitizer >/dev/null; then
  # The self-check launches every kernel. Without torch's cache, each tensor is its own allocation.
  check='import torch; from stablefit._backend.cuda import _kernels, launch, select
select.self_check(launch.Kernels(_kernels), torch.device("cuda", 0))'
  for tool in memcheck racecheck synccheck; do
    PYTORCH_NO_CUDA_MEMORY_CACHING=1 step "compute-sanitizer $tool" 40 compute-sanitizer \
      --tool "$tool" --error-exitcode 1 --kernel-name kns=stablefit "$python" -c "$check"
  done
else
  failed+=("compute-sanitizer (not installed)")
fi
step "Benchmark" 150 "$python" benchmarks/kernels/gpu.py

printf '\n== Finished in %d s\n' "$SECONDS"
if ((${#failed[@]})); then printf 'FAILED: %s\n' "${failed[@]}"; exit 1; fi
