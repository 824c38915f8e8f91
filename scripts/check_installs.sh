#!/usr/bin/env bash
# Installs the last commit from an sdist, from a wheel built from that, and from a git URL. Each goes
# into a fresh environment with no torch, and runs the demo outside the checkout. CXX picks the
# compiler, and SKBUILD_CMAKE_DEFINE=STABLEFIT_CUDA=OFF saves time.
set -euo pipefail
repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git clone --quiet "$repository" source
python3 -m venv builder
builder/bin/pip install --quiet build
builder/bin/python -m build --outdir dist source > build.log || { cat build.log; exit 1; }

for target in dist/*.tar.gz dist/*.whl "git+file://$repository"; do
  printf '\n== %s\n' "$target"
  python3 -m venv --clear user
  user/bin/pip install --quiet --no-cache-dir "$target"
  user/bin/python -c 'import importlib.util as u; assert not u.find_spec("torch")'
  user/bin/stablefit demo | tail -n 2
done
