"""obstore goes where s3fs goes, under its name, or not at all."""

import multiprocessing
import sys
from pathlib import Path

import pytest
from helpers import column

import feedline as fl
from benchmarks.object_store import running_bucket
from feedline.storage.remote import read_small_objects
from feedline.storage.store import Store

CONTENTS = [bytes([n]) for n in range(10)]
URIS = [f"s3://bucket/{n}" for n in range(10)]


@pytest.fixture(scope="module")
def bucket():
    with running_bucket() as bucket:
        bucket.direct.pipe(dict(zip(URIS, CONTENTS, strict=True)), ACL="public-read")
        yield bucket


def read(options):
    files = fl.from_arrays({"path": URIS}, storage_options=options)
    return column(files.map(fl.Raw("uint8"), "path").batch(10), "path")


@pytest.mark.parametrize(
    ("login", "key"),
    [
        ({"key": "given", "secret": "s"}, "given"),
        ({"client_kwargs": {"aws_access_key_id": "inner", "aws_secret_access_key": "s"}}, "inner"),
        ({"profile": "work"}, "filed"),
        ({}, "exported"),
        ({"anon": True}, "nobody"),
    ],
)
def test_the_address_and_credentials_are_those_of_s3fs(bucket, monkeypatch, login, key):
    Path("credentials").write_text("[work]\naws_access_key_id = filed\naws_secret_access_key = s\n")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", "credentials")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "exported")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "s")
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", bucket.direct.endpoint_url)  # It would skip the proxy, which counts.
    bucket.set()
    assert read_small_objects(URIS, Store(login | {"endpoint_url": bucket.options["endpoint_url"]})) == CONTENTS
    assert bucket.set()[f"from {key}"] == len(URIS) + 1


@pytest.mark.parametrize("more", [{"requester_pays": True}, {"config_kwargs": {"user_agent": "mine"}}], ids=str)
def test_other_options_are_left_to_s3fs(bucket, more):
    assert read_small_objects(URIS, Store(bucket.options | more)) == [None] * 10
    assert read(bucket.options | more) == [list(range(10))]


def test_s3fs_alone_is_enough(bucket, monkeypatch):
    monkeypatch.setitem(sys.modules, "obstore", None)
    assert read_small_objects(URIS, Store(bucket.options)) == [None] * 10
    assert read(bucket.options) == [list(range(10))]


def test_a_fork_reads_after_its_parent_did(bucket):
    assert read_small_objects(URIS, Store(bucket.options)) == CONTENTS
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(read, [bucket.options]).get(60) == [list(range(10))]
