"""Reads small S3 objects with obstore, since botocore takes milliseconds of processor time for each request.

s3fs finds the address and the credentials. Whatever is not a plain success is left to it, to retry and word the errors.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from importlib.util import find_spec
from typing import Any
from urllib.parse import quote

from feedline.core.errors import DataError
from feedline.core.limits import RECORD_BYTES
from feedline.core.waits import result_of
from feedline.storage.store import Store

# Keys with dots for a folder, doubled slashes or a version mean something else to s3fs than they say.
_PLAIN_URI = re.compile(r"s3a?://([a-z0-9.-]+)/((?:[^/.?|][^/?|]*/)*[^/.?|][^/?|]*)")
_MAPPED_OPTION = re.compile(
    r"anon|key|secret|token|profile|session|endpoint_url|use_ssl|region_name|aws_\w+|\w+_cache|default_\w+"
    r"|version_aware|(client|config)_kwargs|s3|signature_version|retries|max_pool_connections|(connect|read)_timeout"
)
_FEWEST, _MOST_FAILURES = 8, 8

_buckets: dict[tuple[int, str], _Bucket | None] = {}  # By file system, which lives for good, and name.
_forks: set[int] = set()  # Of a process that had obstore. They lack its threads, and would wait for them for ever.
os.register_at_fork(after_in_child=lambda: _forks.add(os.getpid()) if "obstore" in sys.modules else None)
if {"obstore", "multiprocessing"} <= sys.modules.keys() and sys.modules["multiprocessing"].parent_process():
    _forks.add(os.getpid())  # The fork may have come before this import.


def read_small_objects(uris: Sequence[str], store: Store) -> list[bytes | None]:
    """None for each that is still to be read."""
    parts, found = [_PLAIN_URI.fullmatch(uri) for uri in uris], {}
    if len(uris) >= _FEWEST and (first := parts[0]) and os.getpid() not in _forks and find_spec("obstore"):
        import asyncio

        system = store.system(uris[0])
        if (name := (id(system), first[1])) not in _buckets:
            with contextlib.suppress(DataError):
                _buckets[name] = store.ask(uris[0], lambda system, _: _locate(system, first[1], first[2]))
        if (bucket := _buckets.get(name)) and bucket.failures <= _MOST_FAILURES:
            keys = {row: part[2] for row, part in enumerate(parts) if part and part[1] == first[1]}
            future = asyncio.run_coroutine_threadsafe(bucket.read(list(keys.values())), system.loop)
            try:
                found = dict(zip(keys, result_of(future), strict=True))
            finally:
                future.cancel()
    return [found.get(row) for row in range(len(uris))]


def _locate(system: Any, bucket: str, key: str) -> _Bucket | None:
    """Sees where botocore sends one request, since settings, the environment and redirects all bear on that."""
    if not all(map(_MAPPED_OPTION.fullmatch, [*system.storage_options, *system.client_kwargs, *system.config_kwargs])):
        return None
    sent: list[Any] = []
    events, hook = system.s3.meta.events, ("before-send.s3.HeadObject", lambda request, **_: sent.append(request))
    events.register(*hook)
    try:
        system.call_s3("head_object", Bucket=bucket, Key=key)
    finally:
        events.unregister(*hook)
    has_own_trust = system.session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
    scheme = "http" if has_own_trust else "https?"  # obstore would trust the system's authorities too.
    address = rf"({scheme}://(?:{re.escape(bucket)}\.[^/]+|[^/]+/{re.escape(bucket)}))/{re.escape(quote(key, '/~'))}"
    for request in reversed(sent):  # After a redirect to the bucket's region, the last is the one that worked.
        scope = re.search(r"/([^/]+)/s3/aws4_request", str(signature := request.headers.get("Authorization")))
        if (url := re.fullmatch(address, request.url)) and (scope or not signature):
            with contextlib.suppress(Exception):  # An older obstore refuses some of the settings.
                return _Bucket(system, bucket, url[1], scope[1] if scope else None)
    return None


class _Bucket:
    """`region` is None if requests are not signed. `failures` counts the rounds in a row in which nothing worked."""

    def __init__(self, system: Any, name: str, url: str, region: str | None) -> None:
        import asyncio

        from obstore.store import S3Store

        self.failures, self._system, config = 0, system, system.s3.meta.config
        self._slots = asyncio.Semaphore(config.max_pool_connections)
        # What is not given here, obstore would take from the environment, or ask of a metadata service.
        place: Any = {"endpoint": url, "aws_endpoint_url_s3": url, "virtual_hosted_style_request": True}
        place |= {"region": region or "none", "skip_signature": not region, "s3_express": False, "request_payer": False}
        http: Any = {"allow_http": True, "allow_invalid_certificates": False}
        http |= {name: timedelta(seconds=getattr(config, name) or 60) for name in ("connect_timeout", "read_timeout")}
        self._client = S3Store(
            name, config=place, client_options=http, retry_config={"max_retries": 0}, credential_provider=self._login
        )

    async def _login(self) -> Any:
        """botocore renews credentials ten minutes before they end."""
        system, given = self._system, self._system.client_kwargs.get
        key, secret = system.key or given("aws_access_key_id"), system.secret or given("aws_secret_access_key")
        token, end = system.token or given("aws_session_token"), datetime.now(timezone.utc) + timedelta(minutes=5)
        if not key:
            key, secret, token, *_ = await (await system.session.get_credentials()).get_frozen_credentials()
        return {"access_key_id": key, "secret_access_key": secret, "token": token, "expires_at": end}

    async def read(self, keys: Sequence[str]) -> list[bytes | None]:
        import asyncio

        results = await asyncio.gather(*map(self._get, keys), return_exceptions=True)
        self.failures = 0 if any(isinstance(result, bytes) for result in results) else self.failures + 1
        return [result if isinstance(result, bytes) else None for result in results]

    async def _get(self, key: str) -> bytes | None:
        """obstore hides the checksum headers, so only an ETag that is the content's MD5 vouches for it."""
        async with self._slots:
            answer = await self._client.get_async(key, options={"range": (0, RECORD_BYTES.value + 1)})
            tag = (answer.meta["e_tag"] or "").strip('"')
            if len(tag) != 32 or answer.meta["size"] > RECORD_BYTES.value:
                return None
            content = bytes(await answer.bytes_async())
        return content if hashlib.md5(content, usedforsecurity=False).hexdigest() == tag else None
