"""How a URL is shown, and file: URLs. Those that need a store are in tests/lake."""

from pathlib import Path

import numpy as np
import pytest
from pyarrow import csv

import stablefit as sf
from stablefit._cli import main
from stablefit._io import lake
from stablefit._utils import urls
from support import regional, weights_of


@pytest.mark.parametrize(
    ("location", "expected"),
    [
        ("sftp://me:pw@host:22/t.csv", "sftp://***@host:22/t.csv"),
        ("s3://KEY:se/cr+et@bucket/t.csv", "s3://***@bucket/t.csv"),
        ("ftp://me:p@s?s#w@host/t.csv", "ftp://***@host/t.csv"),
        ("ftp://me:p@s/sw@host/t.csv", "ftp://***@host/t.csv"),
        ("https://token@host/t.csv", "https://***@host/t.csv"),
        ("https://host/t.csv?X-Amz-Signature=a&b=c@d", "https://host/t.csv?***"),
        ("https://host:8080/t.csv?by=c@d&sig=a", "https://host:8080/t.csv?***"),
        ("https://host/t.csv#access_token=a", "https://host/t.csv#***"),
        (
            "zip://t.csv::cache::https://a:b@host/z?sig=c",
            "zip://t.csv::cache::https://***@host/z?***",
        ),
        (Path("sftp://me:pw@host/t.csv"), "sftp:/***@host/t.csv"),
        ("abfss://box@account.dfs.core.windows.net/t", None),
        ("s3://bucket/mail=a@b/at=10:30/t.csv", None),
        ("http://[::1]:80/t.csv", None),
        ("data/a:b@c?d.csv", None),
    ],
)
def test_a_url_is_shown_without_its_credentials(location, expected):
    assert urls.shown(location) == (expected or location)
    assert urls.shown(urls.shown(location)) == urls.shown(location)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("login me:p/w+d failed", "login me:*** failed"),
        ("bad p%2Fw%2Bd and 0123456789 in part 1", "bad *** and *** in part 1"),
        ("sent to 'https://other/x?key=abc'.", "sent to 'https://other/x?***'."),
        ("options {'client_secret': 'abc', 'n': 1}", "options {'client_secret': '***', 'n': 1}"),
    ],
)
def test_another_librarys_text_is_scrubbed(text, expected):
    assert urls.scrubbed(text, "store://me:p%2Fw%2Bd@host/t?v=1&k=0123456789") == expected


def test_an_engines_error_loses_its_secrets_and_its_cause():
    class Query:
        def __arrow_c_stream__(self, requested_schema=None):
            raise RuntimeError("GET https://host/t?sig=abc failed")

    with pytest.raises(ValueError, match=r"GET https://host/t\?\*\*\* failed") as caught:
        list(lake.batches_of(Query()))
    assert caught.value.__cause__ is caught.value.__context__ is None


def test_a_wrong_argument_is_not_repeated_whole(capsys):
    with pytest.raises(SystemExit):
        main(["reweight", "t.csv", "-o", "o.csv", "--oops=store://me:hunter2@host/o.csv"])
    assert "--oops=store://***@host/o.csv" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("url", "name", "inner"),
    [
        ("s3://b/t.csv/", "s3://b/t.csv/", "s3://b/t.csv/x"),
        ("st://a:b?@h/t.csv?sig=1", "st://***@h/t.csv", "st://a:b?@h/t.csv/x?sig=1"),
        ("zip://t.csv::s3://b/z.zip", "zip://t.csv", "zip://t.csv/x::s3://b/z.zip"),
        ("cache::s3://b/t.csv", "s3://b/t.csv", "cache::s3://b/t.csv/x"),
    ],
)
def test_a_name_ends_before_the_query_and_the_rest_of_a_chain(url, name, inner):
    assert (urls.file_name(url), urls.joined(url, "x")) == (name, inner)


@pytest.mark.parametrize("prefix", ["file://", "file://localhost", "file:"])
def test_file_urls_are_decoded(tmp_path, prefix):
    (folder := tmp_path / "größe 100%").mkdir()
    csv.write_csv(regional(60).drop_columns("region"), folder / "my data.csv")
    url = prefix + folder.as_uri().removeprefix("file://")
    outputs = f"-o {url}/my%20weights.npy --save {url}/w%231.sf --report {url}/r%201.json"
    assert main(f"reweight {url}/my%20data.csv {outputs} --tol 1e-9 -q".split()) == 0
    assert np.array_equal(np.load(folder / "my weights.npy"), weights_of(folder / "my data.csv"))
    assert sf.load(f"{url}/w%231.sf").ess_ == sf.load(folder / "w#1.sf").ess_
    assert (folder / "r 1.json").exists()


def test_a_file_url_that_was_never_escaped_still_opens(tmp_path):
    (tmp_path / "k=a%20b").mkdir()
    assert urls.plain(f"file://{tmp_path}/k=a%20b") == f"{tmp_path}/k=a%20b"
