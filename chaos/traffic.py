"""Clients that send requests through Envoy, and an upstream that logs all that reaches it.

Both use bare sockets, so that the processes under test get most of the machine.
"""

import asyncio
import re
import time
from contextlib import suppress

from authz.core.keys import checksum
from authz.demo.envoy import LOOPBACK
from chaos.history import Key, Request
from chaos.system import ADMITTED_BY

_CLIENTS = 24
_LENGTH = re.compile(rb"content-length: (\d+)")
_REASON = re.compile(rb"x-authz-reason: (\w+)")
_ADMITTED_BY = re.compile(ADMITTED_BY.encode() + rb"([\w-]+):")
_CONNECTION_ERRORS = OSError, asyncio.IncompleteReadError


class Traffic:
    def __init__(self, system, history, recent_keys, rate):
        self._system, self._history, self._recent = system, history, recent_keys
        self._gap = _CLIENTS / rate

    def run(self, random, stop):
        with (self._system.directory / "upstream.log").open("wb") as self._upstream_log:
            asyncio.run(self._run(random, stop))

    async def _run(self, random, stop):
        server = await asyncio.start_server(self._upstream, LOOPBACK, self._system.upstream_port)
        await asyncio.gather(*(self._client(random, stop) for _ in range(_CLIENTS)))
        server.close()

    async def _upstream(self, reader, writer):
        with suppress(*_CONNECTION_ERRORS, asyncio.CancelledError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                self._upstream_log.write(head)
                node = found[1] if (found := _ADMITTED_BY.search(head)) else b""
                writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(node), node))
        writer.close()

    async def _client(self, random, stop):
        due = time.monotonic()
        while not stop.is_set():
            try:
                reader, writer = await asyncio.open_connection(LOOPBACK, self._system.envoy.port)
            except OSError:
                await asyncio.sleep(0.1)
                continue
            with suppress(*_CONNECTION_ERRORS):
                while not stop.is_set():
                    # Time lost to a fault is made up, but only a second of it.
                    due = max(due, time.monotonic() - 1) + self._gap
                    await asyncio.sleep(due - time.monotonic())
                    self._history.requests.append(await self._ask(reader, writer, random))
            writer.close()

    async def _ask(self, reader, writer, random):
        key = self._pick(random)
        method = random.choice(["GET", "POST"])
        source = random.choice(["x-api-key: ", "authorization: Bearer "])
        request = (
            f"{method} /orders HTTP/1.1\r\nhost: api\r\ncontent-length: 0\r\n"
            f"{source}{key.secret}\r\n\r\n"
        )
        started = time.monotonic()
        writer.write(request.encode())
        head = await reader.readuntil(b"\r\n\r\n")
        body = await reader.readexactly(int(size[1])) if (size := _LENGTH.search(head)) else b""
        status, reason = (
            int(head[9:12]),
            found[1].decode() if (found := _REASON.search(head)) else "",
        )
        node = body.decode() if status == 200 and body else None
        return Request(started, time.monotonic(), key, status, reason, node)

    def _pick(self, random):
        chance = random.random()
        if chance < 0.15 or not self._recent:
            return _forge(random, self._recent[-1].secret if self._recent else None)
        return random.choice(self._recent if chance < 0.75 else self._history.keys)


def _forge(random, real):
    """Well formed: made up, or one character away from a real key."""
    body = f"kr_live_{random.getrandbits(128):032x}"
    if real and random.random() < 0.5:
        body = real[:39] + ("0" if real[39] != "0" else "1")
    return Key(body + checksum(body.encode()).decode())
