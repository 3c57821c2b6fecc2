"""obstore goes where s3fs goes, and under its name. The proxy before moto tells who asked."""

from pathlib import Path

import pytest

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
