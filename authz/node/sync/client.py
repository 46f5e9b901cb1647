"""The node's requests to the control plane. Every failure is a `FeedError` with a cause."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

import httpx
import httpx_sse
import orjson

from authz.feed import pages, requests
from authz.feed.changes import UnknownChangeError
from authz.feed.counts import Reply
from authz.feed.pages import BadAnswerError, Delta, FeedId, SnapshotPage
from authz.node.pacing import Pacer
from authz.node.settings import NodeSettings
from authz.node.store.store import TenantFilter
from authz.node.sync.membership import Membership
from authz.runtime.bearer import BearerAuth
from authz.runtime.errors import SettingsError
from authz.runtime.secrets import Secret

CAUSES = (
    "unreachable",
    "token_rejected",
    "bad_answer",
    "unknown_change",
    "busy",
    "server_error",
    "superseded",
    "recovering",
)

RECOVERING = "a journal is awaited after a database restart or restore: see `authz replicas`"

_MAX_EVENT_BYTES = 2**16


class FeedError(Exception):
    def __init__(self, cause: str, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.cause = cause
        self.retry_after = retry_after


class VersionGoneError(Exception):
    """The log does not have this version: walk again."""


@contextlib.contextmanager
def feed_errors() -> Iterator[None]:
    try:
        yield
    except BadAnswerError as error:
        raise FeedError("bad_answer", str(error)) from None
    except UnknownChangeError as error:
        raise FeedError("unknown_change", f"{error}: upgrade this node") from None
    except TimeoutError:
        raise FeedError("unreachable", "the control plane did not answer in time") from None
    except (httpx.HTTPError, httpx.InvalidURL, OSError) as error:
        raise FeedError("unreachable", f"{type(error).__name__}: {error}") from None


class FeedClient:
    def __init__(self, settings: NodeSettings, membership: Membership, pacer: Pacer) -> None:
        self._settings = settings
        self._feed = FeedId(settings.project_id, settings.env)
        self._auth = BearerAuth(Secret("node_token", settings.node_token, settings.node_token_file))
        self._membership = membership
        self._pacer = pacer
        self._trusted = self._read_ca()
        self._http = self._connect()

    async def snapshot(self, tenants: TenantFilter, cursor: str | None) -> SnapshotPage:
        query = {"max_keys": self._settings.page_size} | ({"cursor": cursor} if cursor else {})
        with feed_errors():
            await self._pacer.pause()
            body = await self._send("GET", requests.SNAPSHOT_PATH, tenants, query)
            await self._pacer.pause()
            page = pages.read_snapshot_page(body, self._feed)
            await self._pacer.pause()
            return page

    async def delta(self, tenants: TenantFilter, since: int, after: int | None = None) -> Delta:
        query = {"since": since, "max_changes": self._settings.page_size}
        if after:
            query["after"] = after
        with feed_errors():
            body = await self._send("GET", requests.DELTA_PATH, tenants, query)
            return pages.read_delta(body, self._feed, since)

    async def count(self, tenants: TenantFilter) -> int:
        with feed_errors():
            return pages.read_count(await self._send("GET", requests.COUNT_PATH, tenants, {}))

    async def counts(self, tenants: TenantFilter, offer: object) -> Reply:
        with feed_errors():
            body = await self._send("POST", requests.COUNTS_PATH, tenants, {}, offer)
            try:
                return Reply.model_validate_json(body)
            except ValueError:
                raise BadAnswerError("the answer is not the fleet's counts") from None

    async def post(self, path: str, tenants: TenantFilter) -> None:
        with feed_errors():
            await self._send("POST", path, tenants, {})

    async def events(self, tenants: TenantFilter, silence: float) -> AsyncIterator[str]:
        """The names of the stream's events, until it ends or is silent for too long."""
        with feed_errors():
            request = self._request("GET", requests.STREAM_PATH, tenants, {})
            async with asyncio.timeout(self._settings.request_timeout):
                response = await self._http.send(request, stream=True, auth=self._auth)
            async with contextlib.aclosing(response):
                async with asyncio.timeout(silence):
                    if response.status_code != 200:
                        raise _refusal(response, await _read_body(response))
                stream = response.stream = _CappedStream(response, _MAX_EVENT_BYTES)
                events = httpx_sse.EventSource(response).aiter_sse()
                while True:
                    async with asyncio.timeout(silence):
                        event = await anext(events, None)
                    if event is None:
                        return
                    stream.allowance = _MAX_EVENT_BYTES
                    yield event.event

    async def close(self) -> None:
        await self._http.aclose()

    async def renew_trust(self) -> None:
        """Take up a changed CA file. One caught half written is left for the next call."""
        if (trusted := self._read_ca()) != self._trusted:
            with contextlib.suppress(SettingsError):
                previous, self._http, self._trusted = self._http, self._connect(), trusted
                await previous.aclose()

    def _read_ca(self) -> bytes:
        with contextlib.suppress(OSError):
            if self._settings.control_ca_file:
                return self._settings.control_ca_file.read_bytes()
        return b""

    def _connect(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            base_url=self._settings.control_url,
            verify=self._settings.control_tls(),
            # A cluster may put proxy variables into every pod, and that proxy would see the token.
            trust_env=False,
            proxy=self._settings.named_proxy,
            # Only a backstop: httpx times each read, so whole requests are timed here.
            timeout=self._settings.request_timeout + 4 * requests.HEARTBEAT_SECONDS,
            headers={
                "accept-encoding": "identity",
                "content-type": "application/json",
                pages.GROUPS_HEADER: "true",
            },
        )

    def _request(
        self, method: str, path: str, tenants: TenantFilter, query: Any, body: object = None
    ) -> httpx.Request:
        who = self._feed._asdict() | self._membership.query() | {"tenant_id": sorted(tenants or ())}
        return self._http.build_request(
            method,
            path,
            params=who | query,
            headers={requests.SECRET_HEADER: self._membership.state.instance.secret},
            content=None if body is None else orjson.dumps(body),
        )

    async def _send(
        self, method: str, path: str, tenants: TenantFilter, query: Any, body: object = None
    ) -> bytes:
        instance = self._membership.state.instance
        request = self._request(method, path, tenants, query, body)
        async with asyncio.timeout(self._settings.request_timeout):
            try:
                response = await self._http.send(request, stream=True, auth=self._auth)
            except (httpx.RemoteProtocolError, httpx.ReadError):
                # The server closed an idle connection just as it was reused.
                response = await self._http.send(request, stream=True, auth=self._auth)
            async with contextlib.aclosing(response):
                answer = await _read_body(response)
        if response.status_code == 410 and path == requests.DELTA_PATH:
            raise VersionGoneError
        if response.status_code == 409:
            self._membership.superseded(instance)
        if not response.is_success:
            raise _refusal(response, answer)
        return answer


class _CappedStream(httpx.AsyncByteStream):
    def __init__(self, response: httpx.Response, allowance: int) -> None:
        assert isinstance(response.stream, httpx.AsyncByteStream)
        if response.headers.get("content-encoding", "identity") != "identity":
            raise BadAnswerError("the answer is compressed, which was not asked for")
        self._stream = response.stream
        self.allowance = allowance

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self.allowance -= len(chunk)
            if self.allowance < 0:
                raise BadAnswerError("the answer is over the size limit")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


async def _read_body(response: httpx.Response) -> bytes:
    # Not response.aread(), which would keep the body alive until a garbage collection.
    return b"".join([chunk async for chunk in _CappedStream(response, requests.MAX_ANSWER_BYTES)])


def _refusal(response: httpx.Response, body: bytes) -> FeedError:
    status = response.status_code
    message, reason = f"HTTP {status}", None
    with contextlib.suppress(ValueError, TypeError, KeyError):
        problem = orjson.loads(body)
        message += f": {problem['detail']!s:.300}"
        reason = problem["reason"]
    if reason in ("superseded", "recovering"):
        return FeedError(reason, message)
    if status in (401, 403):
        return FeedError(
            "token_rejected",
            f"the control plane rejected the node token ({message}). "
            "Check node_token, project_id and env",
        )
    if status == 429:
        wait = response.headers.get("retry-after", "")
        return FeedError("busy", message, float(wait) if wait.isdecimal() else 0.0)
    return FeedError("server_error" if status >= 500 else "bad_answer", message)
