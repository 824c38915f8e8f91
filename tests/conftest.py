from importlib.util import find_spec

import matplotlib
import numpy as np
import pytest
from hypothesis import HealthCheck, settings

from stablefit._backend import _native

pytest.register_assert_rewrite("manual", "support")

matplotlib.use("Agg")
collect_ignore = [] if find_spec("torch") else ["distributed", "pytorch"]
collect_ignore += [] if find_spec("pyspark") else ["spark"]
collect_ignore += [] if all(map(find_spec, ["deltalake", "duckdb", "moto", "s3fs"])) else ["lake"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Spark's few tests are the longest. Run last, they would leave a second core idle."""
    items.sort(key=lambda item: item.path.parent.name != "spark")


@pytest.fixture(params=_native.available_simd())
def simd(request):
    """Runs the test on each SIMD path that this processor has."""
    before = _native.active_simd()
    _native.select_simd(request.param)
    yield request.param
    _native.select_simd(before)


@pytest.fixture(params=[np.float32, np.float64])
def dtype(request):
    return request.param
