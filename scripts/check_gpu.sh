#!/usr/bin/env bash
# On a machine with a GPU: build, test, benchmark, and run compute-sanitizer, most telling first.
#
#   scripts/check_gpu.sh [FOLDER [STEP ...]]
#
# With no STEP, those marked * run. Their time limits add up to less than $LIMIT seconds (default:
# 540), with the build. A step that no longer fits is not started, and is named at the end.
#
#   * check     the self-check, with the size of any mismatch
#   * tests     the GPU tests
#   * tall      the loss on tall rows, with its gradient in w and in x
#   * wide      the losses on wide rows, in float32 and bfloat16
#   * dispatch  the dispatch table that this GPU calls for
#   * memcheck  compute-sanitizer on the self-check; racecheck and synccheck are steps too
#     jobs      the weigher, the Fourier features, a whole fit and the trainer
#     graphs    CUDA graphs
#     compiled  torch.compile as a peer
#
# The log and the JSON results go in FOLDER (default: $OUT, or build/gpu-results). The build stays in
# $BUILD (default: build/gpu), and later runs compile only what has changed. It uses no network.
#
# It needs nvcc, and a Python ($PYTHON, or python3) with a CUDA build of torch, the package's
# dependencies, its "test" extra, scikit-build-core, pybind11, and CMake. Missing packages are taken
# from the wheels in $WHEELS (default: .whl), if that folder exists.
set -uo pipefail
declare -A seconds=(
  [wheels]=30 [build]=150 [check]=25 [tests]=80 [tall]=60 [wide]=80 [dispatch]=50 [memcheck]=60
  [racecheck]=120 [synccheck]=60 [jobs]=90 [graphs]=70 [compiled]=200
)
results=$(realpath -m "${1:-${OUT:-build/gpu-results}}")
steps=("${@:2}")
((${#steps[@]})) || steps=(check tests tall wide dispatch memcheck)
for name in "${steps[@]}"; do
  [[ -v seconds[$name] ]] || { echo "There is no step named $name." >&2; exit 2; }
done
cd "$(dirname "$0")/.." || exit 1
python=${PYTHON:-python3} wheels=${WHEELS:-.whl} limit=${LIMIT:-540} failed=()
build=$(realpath -m "${BUILD:-build/gpu}")
mkdir -p "$results" "$build/site" || exit 1
export PYTHONPATH="$build/site" PATH="$build/site/bin:$PATH" PYTHONUNBUFFERED=1 PYTHONFAULTHANDLER=1

install=("$python" -m pip install --quiet --no-index --no-deps --upgrade --target "$build/site")
self_check='import torch
from stablefit._backend.cuda import _kernels, check, dispatch, launch
check.self_check(launch.Kernels(_kernels, dispatch.WIDEST), torch.device("cuda", 0))
print("The self-check passed.")'

# Runs a command until the step's deadline. SIGABRT makes Python print where each thread was.
timed() { ((deadline > SECONDS)) && timeout --signal=ABRT --kill-after=3 $((deadline - SECONDS)) "$@"; }
pytest_for() { timed "$python" -m pytest -q --tb=short tests/pytorch/test_cuda.py -k "$1"; }
bench() {
  timed stablefit bench --device cuda --rounds 2 --json "${@:2}" > "$results/$1.json"
  local status=$?
  "$python" benchmarks/summarise.py "$results/$1.json"
  return $status
}
sanitize() {
  # Without torch's cache, each tensor is an allocation of its own.
  PYTORCH_NO_CUDA_MEMORY_CACHING=1 timed compute-sanitizer --tool "$1" --error-exitcode 1 \
    --kernel-name kns=stablefit "$python" -c "$self_check"
}

run() {
  local tall=(--shape 10000000x16 1000000x64 200000x256)
  case $1 in
    wheels) timed "${install[@]}" "$wheels"/*.whl && touch "$build/has-wheels" ;;
    build)  # -lineinfo puts source lines in the sanitizer's reports, and changes no instruction
      CUDAFLAGS=-lineinfo timed "${install[@]}" --no-build-isolation . \
        -Cbuild-dir="$build/sm_$CUDAARCHS" -Ccmake.define.STABLEFIT_CUDA=ON -Cinstall.strip=false ;;
    check) timed "$python" -c "$self_check" ;;
    tests) pytest_for "gpu and not graphs" ;;
    tall) bench tall --only torch-loss decov "${tall[@]}" ;;
    wide) bench wide --only decov barlow --shape 256x8192 2048x8192 4096x512 --dtype float32 bfloat16 ;;
    dispatch) timed "$python" scripts/dispatch_limits.py --json "$results/dispatch.json" ;;
    memcheck | racecheck | synccheck) sanitize "$1" ;;
    jobs) bench jobs --only weigher5 rff torch-rff-loss projection torch-fit trainer ;;
    graphs) pytest_for graphs ;;
    compiled) bench compiled --only torch-loss "${tall[@]}" --compile ;;
  esac
}

step() {
  printf '\n== %s (at %d s)\n' "$1" "$SECONDS"
  deadline=$((SECONDS + seconds[$1]))
  ((deadline <= limit)) || { failed+=("$1 (no time left)"); return 1; }
  run "$1" || { failed+=("$1"); return 1; }
}

main() {
  nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv
  nvcc --version | tail -n 2
  CUDAARCHS=$("$python" -c 'import torch; print("%d%d" % torch.cuda.get_device_capability())' 2>/dev/null) ||
    { echo "$python has no PyTorch that sees a GPU."; return 1; }
  export CUDAARCHS
  "$python" -m pip list 2>/dev/null | grep -E '^(torch|numpy) '
  if [ -d "$wheels" ] && [ ! -e "$build/has-wheels" ]; then step wheels || return 1; fi
  step build || return 1
  for name in "${steps[@]}"; do step "$name"; done
  printf '\n== Finished in %d s. The results are in %s\n' "$SECONDS" "$results"
  if ((${#failed[@]})); then printf 'FAILED: %s\n' "${failed[@]}"; return 1; fi
}
main 2>&1 | tee "$results/log.txt"
