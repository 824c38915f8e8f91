"""A Stream lets go of a large copy of its rows before it writes them."""

import weakref

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import stablefit as sf
from stablefit._io.write import write_parquet
from support import correlated

X = correlated(500, 3)
TABLE = pa.table(dict(zip("abc", X.T, strict=True)))


@pytest.mark.parametrize(("most", "is_kept"), [(1500, True), (1499, False)])
def test_the_plan_stays_and_a_later_fit_reads_again(most, is_kept, tmp_path, monkeypatch):
    monkeypatch.setattr("stablefit._io.stream._MOST_KEPT_VALUES", most)
    stream = sf.Stream(iter(TABLE.to_batches(100)))
    weights = sf.Decorrelator().fit(stream).weights_
    copy = weakref.ref(stream._learned.table.rows.X)
    with stream.writing(tmp_path / "out.parquet") as write:
        assert write(weights).roles == dict.fromkeys("abc", "number")
    assert (copy() is not None) == is_kept
    assert np.array_equal(parquet.read_table(tmp_path / "out.parquet")["weight"], weights)
    assert np.array_equal(sf.Decorrelator().fit(stream).weights_, weights)


@pytest.mark.parametrize("n_groups", [1, 3])
def test_an_error_in_the_writing_thread_is_raised(n_groups, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("stablefit._io.write.batch_rows", lambda _: 1)
    monkeypatch.setattr(parquet.ParquetWriter, "write_table", full)
    with open(tmp_path / "out", "wb") as file, pytest.raises(OSError, match="No space"):
        write_parquet(file, TABLE.schema, TABLE.to_batches() * n_groups)
