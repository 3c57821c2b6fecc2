"""Reads many small S3 objects by repeating one of s3fs's own requests with other keys.

botocore takes 3 ms of processor time to build and parse a request, which caps a process at 300 objects a second.
This keeps its connections, credentials and signer, and spares the rest. Whatever is not a plain success is left to
the usual way, which retries and words the errors.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from feedline.core.errors import DataError
from feedline.core.limits import RECORD_BYTES
from feedline.core.waits import result_of
from feedline.storage.remote import read_whole
from feedline.storage.store import Store

# Keys with dots for a folder, doubled slashes or a version mean something else to s3fs than they say.
_PLAIN_URI = re.compile(r"s3a?://([a-z0-9.-]+)/((?:[^/.?|][^/?|]*/)*[^/.?|][^/?|]*)")
_SCOPE = re.compile(r"AWS4-HMAC-SHA256 Credential=[^,]*/([^/,]+)/s3/aws4_request")
_OF_ONE_REQUEST = ("authorization", "x-amz-date", "x-amz-security-token", "amz-sdk-invocation-id", "amz-sdk-request")
_EVENT = "before-send.s3.GetObject"
_FEWEST = 8
_MOST_FAILURES = 8  # After that, the store or this botocore is taken not to allow it.


@dataclass
class _Pattern:
    """A request that worked, without its key. `region` is None if it was not signed."""

    client: Any
    prefix: str
    headers: dict[str, str]
    region: str | None
    failures: int = 0  # Rounds in a row in which nothing worked.

    async def get_all(self, keys: Sequence[str]) -> list[bytes | None]:
        import asyncio

        results = await asyncio.gather(*map(self._get, keys), return_exceptions=True)
        self.failures = 0 if any(isinstance(result, bytes) for result in results) else self.failures + 1
        return [result if isinstance(result, bytes) else None for result in results]

    async def _get(self, key: str) -> bytes | None:
        from botocore.auth import S3SigV4Auth
        from botocore.awsrequest import AWSRequest

        request = AWSRequest("GET", self.prefix + quote(key, "/~"), self.headers)
        if self.region:
            credentials = await self.client._request_signer._credentials.get_frozen_credentials()
            S3SigV4Auth(credentials, "s3", self.region).add_auth(request)
        response = await self.client._endpoint.http_session.send(request.prepare())
        content: bytes = await response.content
        whole = f"bytes 0-{len(content) - 1}/{len(content)}"
        is_sound = response.status_code == 206 and response.headers.get("content-range") == whole
        return content if is_sound and len(content) <= RECORD_BYTES.value and _is_intact(content, response) else None


def _is_intact(content: bytes, response: Any) -> bool:
    """By the checksums that botocore would verify. One with a dash is of an upload's parts, not of the object."""
    from botocore.httpchecksum import _CHECKSUM_CLS

    stated = {kind: response.headers.get(f"x-amz-checksum-{name}") for name, kind in _CHECKSUM_CLS.items()}
    return all(kind().handle(content) == value for kind, value in stated.items() if value and "-" not in value)


_patterns: dict[tuple[int, str], _Pattern | None] = {}  # By file system, which lives for good, and bucket.


def read_by_repeating(uris: Sequence[str], store: Store) -> list[bytes | None]:
    """None for each that is still to be read."""
    parts = [_PLAIN_URI.fullmatch(uri) for uri in uris]
    if len(uris) < _FEWEST or not parts[0]:
        return [None] * len(uris)
    system, bucket = store.system(uris[0]), parts[0][1]
    if (id(system), bucket) not in _patterns:
        try:
            _patterns[id(system), bucket] = _learn(system, store, parts[0])
        except DataError:
            return [None] * len(uris)
    pattern = _patterns[id(system), bucket]
    if pattern is None or pattern.failures > _MOST_FAILURES:
        return [None] * len(uris)
    keys = {row: part[2] for row, part in enumerate(parts) if part and part[1] == bucket}
    found = dict(zip(keys, _run(pattern.get_all(list(keys.values())), system.loop), strict=True))
    return [found.get(row) for row in range(len(uris))]


def _learn(system: Any, store: Store, uri: re.Match[str]) -> _Pattern | None:
    sent: list[Any] = []

    def note(request: Any, **_: Any) -> None:
        sent.append(request)

    client = store.ask(uri[0], lambda system, _: system.s3)
    client.meta.events.register(_EVENT, note)
    try:
        read_whole(uri[0], store)
    finally:
        client.meta.events.unregister(_EVENT, note)
    bucket, key = re.escape(uri[1]), re.escape(quote(uri[2], "/~"))
    for request in reversed(sent):  # After a redirect to the bucket's region, the last is the one that worked.
        url = re.fullmatch(rf"(https?://(?:{bucket}\.[^/]+|[^/]+/{bucket})/){key}", request.url)
        headers = {name.lower(): v.decode() if isinstance(v, bytes) else v for name, v in request.headers.items()}
        scope = _SCOPE.match(headers.get("authorization", ""))
        if (
            url
            and headers.get("range") == f"bytes=0-{RECORD_BYTES.value}"
            and (scope or "authorization" not in headers)
        ):
            kept = {name: value for name, value in headers.items() if name not in _OF_ONE_REQUEST}
            return _Pattern(client, url[1], kept, scope[1] if scope else None)
    return None


def _run(work: Any, loop: Any) -> Any:
    import asyncio

    future = asyncio.run_coroutine_threadsafe(work, loop)
    try:
        return result_of(future)
    finally:
        future.cancel()
