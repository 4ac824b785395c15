"""Downloads, from a server on loopback that stands in for the publisher."""

import hashlib
import json
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import xlwt

from boxnorm.datasets.named import CATALOG


@pytest.fixture
def publish(tmp_path, monkeypatch):
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.setattr(SimpleHTTPRequestHandler, "log_message", lambda *_: None)
    server = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)
    )
    threading.Thread(target=server.serve_forever, daemon=True).start()
    monkeypatch.setenv("BOXNORM_MIRROR", f"http://127.0.0.1:{server.server_port}")

    def put(name, content, genuine=True):
        entry = CATALOG[name]
        path = site / entry.url.rpartition("/")[2]
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr(entry.member, content)
            archive.writestr("README", "terms")
        if genuine:
            checksum = f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
            monkeypatch.setitem(CATALOG, name, replace(entry, checksum=checksum))
        return path

    yield put
    server.shutdown()
    server.server_close()


def test_a_data_set_is_fetched_once_with_its_terms(publish, run):
    published = publish("ml-1m", "1::10::5::978300760\n2::10::3::978300761\n")
    for _ in range(2):
        status, out, err = run("ingest", "ml-1m", "ml.zarr", "--json")
        assert (status, json.loads(out)["n_observed"]) == (0, 2)
        assert "GroupLens" in err
        published.unlink(missing_ok=True)
    assert json.loads(run("fit", "ml-1m", "--no-tracking", "--json")[1])["n_observed"] == 2


def test_jester_comes_as_a_wide_spreadsheet(publish, run):
    book = xlwt.Workbook()
    sheet = book.add_sheet("Sheet1")
    for column, value in enumerate([2, 0, 99, -7.5]):
        sheet.write(0, column, value)
    book.save("sheet.xls")
    publish("jester1", Path("sheet.xls").read_bytes())
    counts = json.loads(run("ingest", "jester1", "j.zarr", "--json")[1])
    assert (counts["n_observed"], counts["n_cols"]) == (2, 3)


def test_a_wrong_or_missing_download_is_refused_and_not_kept(publish, run):
    publish("ml-100k", "1\t1\t5\t0\n", genuine=False)
    for name, cause in (("ml-100k", "checksum"), ("ml-20m", "404")):
        status, _, err = run("ingest", name, "ml.zarr")
        assert status == 1
        assert cause in err
    assert not list(Path("cache").iterdir())
