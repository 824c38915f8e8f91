"""What needs a process of its own: imports, the environment, forks and signals."""

import ast
import os
from importlib import import_module
from pathlib import Path

import pytest

import stablefit as sf
from support import run_python

FORK = """
import os, signal
import numpy as np

def weights():
    import stablefit as sf
    X = np.random.default_rng(0).random((100_000, 12)).cumsum(axis=1)
    return sf.Decorrelator().fit(X).weights_

{parent}
if os.fork() == 0:
    signal.alarm(120)
    print(weights().std().hex(), flush=True)
    os._exit(0)
os.wait()
print(weights().std().hex())
"""
START_OPENMP = """
import ctypes
nothing = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
ctypes.CDLL("libgomp.so.1").GOMP_parallel(nothing, None, 2, 0)
"""


def test_the_fastest_path_is_the_default_and_heavy_modules_stay_out():
    code = """
import sys, stablefit as sf
info = sf.build_info()
print(info["simd"] == info["simd_available"][-1], {"torch", "matplotlib"} & set(sys.modules))
"""
    assert run_python(code, STABLEFIT_SIMD="").stdout == "True set()\n"


@pytest.mark.parametrize(
    "code", ["import stablefit.kernels", "from stablefit._cli import main; main(['--help'])"]
)
def test_the_kernels_and_the_help_need_numpy_alone(code):
    result = run_python(f"""
import atexit, sys, numpy
before = set(sys.modules)
def loaded():
    names = {{name.partition(".")[0] for name in set(sys.modules) - before}}
    print(sorted(names - sys.stdlib_module_names - {{"numpy"}}), file=sys.stderr)
atexit.register(loaded)
{code}
""")
    assert result.stderr == "['stablefit']\n"


def test_type_checkers_see_every_lazy_name():
    stub = ast.parse(Path(sf.__file__).with_suffix(".pyi").read_text("utf-8"))
    homes = {node.names[0].asname: node.module for node in stub.body}
    assert set(homes) == {*sf.__all__, "distributed", "plot", "spark", "torch"}
    for name in sf.__all__:
        assert getattr(import_module(homes[name]), name) is getattr(sf, name)


@pytest.mark.parametrize("path", sf.build_info()["simd_available"])
def test_the_environment_forces_a_path_and_the_threads(path):
    code = "import stablefit as sf; print(sf.build_info()['simd'], sf.build_info()['threads'])"
    assert run_python(code, STABLEFIT_SIMD=path, OMP_NUM_THREADS="3").stdout == f"{path} 3\n"


def test_an_unknown_path_is_refused():
    error = run_python("import stablefit", STABLEFIT_SIMD="mmx").stderr
    assert "STABLEFIT_SIMD: this processor has no SIMD path 'mmx'" in error


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("parent", ["weights()", START_OPENMP], ids=["imported", "not imported"])
def test_a_forked_child_gets_the_same_weights(parent):
    if parent == START_OPENMP and sf.build_info()["threading"] != "openmp":
        pytest.skip("built without OpenMP")
    result = run_python(FORK.format(parent=parent), OMP_NUM_THREADS="2")
    child, in_parent = result.stdout.split()
    assert child == in_parent


def test_ctrl_c_stops_a_fit():
    code = """
import os, signal, threading
import numpy as np, stablefit as sf
signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).random((50_000, 300)).cumsum(axis=1)
weigher = sf.Decorrelator(min_ess=0, tol=0, max_iter=10**9)
threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    weigher.fit(X)
except KeyboardInterrupt:
    print("stopped", hasattr(weigher, "weights_"))
"""
    assert run_python(code).stdout == "stopped False\n"
