"""Stands before an HTTP server on loopback, and adds delays and faults. POST /_set with JSON changes its settings."""

import asyncio
import collections
import http.client
import json
import random
import sys

SETTINGS = {
    "delay": 0,
    "busy": 0,  # The share of requests that get a 503,
    "cut": 0,  # that lose their connection in mid-answer,
    "short": 0,  # and of ranges that come short, in a well-formed answer.
    "flip": 0,  # The share of ranges that get a wrong last byte.
    "deny": None,  # Writes with this in their path are refused.
    "remember": False,  # Answers a repeated read from memory, so that a benchmark does not measure the server.
}
counts, remembered, rng = collections.Counter(), {}, random.Random(0)


def forward(method, path, headers, body):
    connection = http.client.HTTPConnection("127.0.0.1", int(sys.argv[1]), timeout=60)
    try:
        connection.request(method, path, body, headers)
        response = connection.getresponse()
        kept = {k.lower(): v for k, v in response.getheaders() if k.lower() not in ("connection", "transfer-encoding")}
        return response.status, kept, response.read()
    finally:
        connection.close()


def happens(fault):
    counts[fault] += (found := rng.random() < SETTINGS[fault])
    return found


async def answer(method, path, headers, body):
    if path == "/_set":
        SETTINGS.update(json.loads(body))
        report = json.dumps(counts).encode()
        counts.clear()
        return 200, {}, report
    counts["requests"] += 1
    counts["from " + (headers.get("authorization", "").partition("Credential=")[2].partition("/")[0] or "nobody")] += 1
    await asyncio.sleep(SETTINGS["delay"])
    if happens("busy"):
        return 503, {}, b"<Error><Code>SlowDown</Code></Error>"
    if method in ("PUT", "POST") and SETTINGS["deny"] and SETTINGS["deny"] in path:
        return 403, {}, b"<Error><Code>AccessDenied</Code></Error>"
    key = method, path, headers.get("range")
    if key not in remembered or not SETTINGS["remember"] or method not in ("GET", "HEAD"):
        remembered[key] = await asyncio.to_thread(forward, method, path, headers, body)
    status, headers, body = remembered[key] if SETTINGS["remember"] else remembered.pop(key)
    if status == 206 and happens("short"):
        return status, {name: value for name, value in headers.items() if "checksum" not in name}, body[:-1]
    if status == 206 and happens("flip"):
        return status, headers, body[:-1] + bytes([body[-1] ^ 1])
    return status, headers, body


async def serve(reader, writer):
    try:
        while True:
            first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            method, path, _ = first.split()
            headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
            if headers.pop("expect", None):
                writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            body = await reader.readexactly(int(headers.get("content-length", 0)))
            status, headers, body = await answer(method, path, headers, body)
            headers = {"content-length": 0} | headers if method == "HEAD" else headers | {"content-length": len(body)}
            head = f"HTTP/1.1 {status} -\r\n" + "".join(f"{k}: {v}\r\n" for k, v in headers.items()) + "\r\n"
            is_cut = path != "/_set" and happens("cut")
            message = head.encode() + body * (method != "HEAD")
            writer.write(message[: -1 - len(body) // 2] if is_cut else message)
            await writer.drain()
            if is_cut:
                break
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    writer.close()


async def main():
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=512)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # So that it ends with whoever started it.


if __name__ == "__main__":
    asyncio.run(main())
