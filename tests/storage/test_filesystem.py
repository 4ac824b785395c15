"""URLs: what is refused, what is never shown, and the spellings of Azure and Databricks."""

import re
from importlib import import_module
from pathlib import Path
from traceback import format_exception

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem
from hypothesis import given
from hypothesis import strategies as st
from requests.utils import get_auth_from_url
from sqlalchemy import make_url

from boxnorm import InputError, TrackingError
from boxnorm.errors import without_secrets
from boxnorm.storage.filesystem import located
from boxnorm.tracking.tracker import Tracker, Tracking, with_escaped_login
from samples import FIXED_FLAGS, planted, write_ratings


@given(st.text("a1/@:?#+ '\"[é", min_size=1))
def test_any_password_reaches_its_library_and_is_not_recorded(password):
    database, server = "postgresql://{}db:5432/runs", "https://{}mlflow:5000/prefix"
    for uri in database, server:
        assert Tracking.of("x", uri.format(f"ann:{password}@")).uri == uri.format("")
        if " " not in password:
            text = f"at {uri} now"
            assert without_secrets(text.format(f"ann:{password}@")) == text.format("")
    parsed = make_url(with_escaped_login(database.format(f"ann:{password}@")))
    assert (parsed.password, parsed.host) == (password, "db")
    escaped = with_escaped_login(server.format(f"ann:{password}@"))
    assert get_auth_from_url(escaped) == ("ann", password)


@pytest.mark.parametrize(
    "url",
    [
        "s3://bucket/ratings@2024.csv",
        "http://127.0.0.1:8000/ratings@2024.csv",
        "abfss://box@account.dfs.core.windows.net/a.csv",
        "sqlite:////home/a:b@c/mlflow.db",
        "models:/films@champion",
        "does it use tls://?",
    ],
)
def test_what_holds_no_secret_is_left_whole(url):
    assert without_secrets(url) == url


def test_a_database_that_cannot_be_opened_shows_no_password_in_a_traceback():
    uri = "nosuchdatabase://ann:hidden/hidden@127.0.0.1/runs"
    with pytest.raises(TrackingError, match=r"nosuchdatabase://127\.0\.0\.1/runs") as caught:
        Tracker(uri, None)
    assert "hidden" not in "".join(format_exception(caught.value))


@pytest.mark.parametrize("start", ["memory://", "memory:/"])
@pytest.mark.parametrize(
    "command",
    ["fit {}", "fit r.csv --out {}", "fit r.csv --test {}", "ingest r.csv {}", "predict {} r.csv"],
)
def test_a_password_with_a_slash_is_refused_and_never_shown(run, command, start):
    write_ratings("r.csv", *planted())
    flags = ["--no-tracking", *FIXED_FLAGS] if command.startswith("fit") else []
    status, out, err = run(*command.format(f"{start}key:hidden/hidden@bucket/x").split(), *flags)
    assert (status, err.count("\n")) == (1, 1)
    assert "hidden" not in out + err
    assert [file.name for file in Path().iterdir()] == ["r.csv"]


@pytest.fixture
def azure(monkeypatch):
    class Azure(MemoryFileSystem):
        protocol, root_marker, store = "abfss", "", {}

        @classmethod
        def _strip_protocol(cls, path):
            return re.sub("^abfss://|@[^/]*", "", path)

    registry = import_module("fsspec.registry")._registry
    monkeypatch.setitem(registry, "abfss", Azure)
    return fsspec.filesystem("abfss")


def test_an_azure_container_is_no_password(run, azure, monkeypatch):
    azure.pipe("box/r.csv", Path(write_ratings("r.csv", *planted())).read_bytes())
    command = "ingest", "abfss://box@account.dfs.core.windows.net/r.csv", "cells.zarr"
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "another")
    assert "needs AZURE_STORAGE_ACCOUNT_NAME=account" in run(*command)[2]
    monkeypatch.setenv("AZURE_STORAGE_ACCOUNT_NAME", "account")
    status, _, err = run(*command)
    assert status == 0, err


def test_the_spellings_of_spark_are_no_local_paths():
    for url, path in {"dbfs:/a/b": "/dbfs/a/b", "dbfs:/Volumes/a": "/Volumes/a"}.items():
        with pytest.raises(InputError, match=f"give its path as {path},"):
            located(url)
    assert located("file:/a/b") == located("file:///a/b") == Path("/a/b")
