"""A small synchronous client of the administration API."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import Self
from urllib.parse import quote

import httpx
import orjson
from pydantic import ValidationError

from authz.api.operation import IDEMPOTENCY_HEADER, ON_BEHALF_HEADER, AnswerT, InputT, Operation
from authz.api.paging import IdPaging, Item, Page, PagingT
from authz.api.values import Input
from authz.runtime.bearer import BearerAuth
from authz.runtime.control_link import ApiSettings
from authz.runtime.errors import UserError
from authz.runtime.values import Json

REQUEST_SECONDS = 60.0


class ApiError(UserError):
    """`status` is None if there was no answer. `problem` is the RFC 9457 body, or empty."""

    def __init__(self, message: str, status: int | None = None, problem: Json | None = None):
        super().__init__(message)
        self.status = status
        self.problem = problem or {}


def _segment(text: str) -> str:
    return quote(text, safe="").replace(".", "%2E") or "%20"


def _as_sent(given: Input) -> Json:
    # Not in JSON mode, which would quietly replace a character that cannot be sent.
    return given.model_dump(exclude_unset=True)


class ApiClient:
    def __init__(
        self, settings: ApiSettings, timeout: float = REQUEST_SECONDS, on_behalf_of: str = ""
    ) -> None:
        auth = BearerAuth(settings.api_token())
        person = on_behalf_of.strip().encode(errors="replace")
        self._url = settings.control_url
        self._timeout = timeout
        proxy = settings.api_proxy()
        self._way = f"{self._url} through a proxy" if proxy else self._url
        # The system's certificates are slow to load, and plain HTTP has no use for them.
        needs_trust = self._url.startswith("https") or settings.control_ca_file
        self._http = httpx.Client(
            base_url=self._url,
            auth=auth,
            headers={ON_BEHALF_HEADER.encode(): person} if person else None,
            verify=settings.control_tls() if needs_trust else False,
            trust_env=False,
            proxy=proxy,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def call(
        self,
        operation: Operation[InputT, AnswerT],
        given: InputT,
        item_id: str = "",
        *,
        wait: float | None = None,
        idempotency_key: str | None = None,
    ) -> AnswerT:
        """`item_id` goes into the path, if the operation has a place for it. `wait` is how many
        seconds the server may wait for nodes to acknowledge a write."""
        headers = {IDEMPOTENCY_HEADER: idempotency_key} if idempotency_key else {}
        answer = self._send(operation, _as_sent(given), item_id, wait, headers)
        return self._as_model(operation.gives, answer)

    def each(
        self, operation: Operation[PagingT, Page[Item]], wanted: PagingT, item_id: str = ""
    ) -> Iterator[Item]:
        """Every item of a paged list."""
        for page in self._pages(operation, wanted, item_id):
            yield from self._as_model(operation.gives, page).items

    def each_json(
        self, operation: Operation[PagingT, Page[Item]], wanted: PagingT
    ) -> Iterator[Json]:
        return chain.from_iterable(self.json_pages(operation, wanted))

    def json_pages(
        self, operation: Operation[PagingT, Page[Item]], wanted: PagingT
    ) -> Iterator[list[Json]]:
        """The items as they came, for a caller that reads them all. A page is fetched ahead."""
        from concurrent.futures import ThreadPoolExecutor

        pages = self._pages(operation, wanted)
        with ThreadPoolExecutor(1) as thread:
            coming = thread.submit(next, pages, None)
            while page := coming.result():
                coming = thread.submit(next, pages, None)
                yield page["items"]

    def only_project(self) -> str:
        """The project that is meant when none is named."""
        from authz.api.accounts import LIST_PROJECTS  # which most commands need not load

        projects = self.call(LIST_PROJECTS, IdPaging(limit=2)).items
        if len(projects) != 1:
            raise UserError("name the project with --project-id. `authz projects list` shows them")
        return projects[0].id

    def _pages(
        self, operation: Operation[PagingT, Page[Item]], wanted: PagingT, item_id: str = ""
    ) -> Iterator[Json]:
        query = _as_sent(wanted)
        while True:
            yield (page := self._send(operation, query, item_id, None, {}))
            if page["next_cursor"] is None:
                return
            query["cursor"] = page["next_cursor"]

    def _as_model(self, model: type[AnswerT], answer: Json) -> AnswerT:
        try:
            return model.model_validate(answer)
        except ValidationError:
            raise ApiError(
                f"{self._url} accepted the request, but its answer is not one that this version "
                "can read. Use the control plane's version of authz"
            ) from None

    def _send(
        self,
        operation: Operation[InputT, AnswerT],
        given: Json,
        item_id: str,
        wait: float | None,
        headers: Mapping[str, str],
    ) -> Json:
        body, query = (given, {}) if operation.has_body else (None, given)
        params = {name: str(value) for name, value in query.items() if value is not None}
        if body is not None:
            headers = {**headers, "Content-Type": "application/json"}
        if wait is not None:
            params |= {"wait": "true", "timeout": str(wait)}
        try:
            response = self._http.request(
                operation.method,
                operation.path.format_map({operation.path_parameter: _segment(item_id)}),
                content=None if body is None else orjson.dumps(body),
                params=params,
                headers=headers,
                timeout=httpx.Timeout(self._timeout + (wait or 0), connect=min(self._timeout, 10)),
            )
        except (UnicodeEncodeError, orjson.JSONEncodeError):
            raise ApiError("an argument has characters that cannot be sent") from None
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise ApiError(f"cannot reach the control plane at {self._way}: {error}") from None
        except httpx.HTTPError as error:
            doubt = (
                "" if operation.method == "GET" else ". The change may or may not have been made"
            )
            cause = type(error).__name__
            raise ApiError(f"no answer from {self._url} ({cause}){doubt}") from None
        del response.stream  # a cycle, which would keep both bodies until the next collection
        return self._read(response)

    def _read(self, response: httpx.Response) -> Json:
        status = response.status_code
        try:
            answer = orjson.loads(response.content)
        except ValueError:
            answer = None
        if not isinstance(answer, dict):
            raise ApiError(f"{self._url} answered {status}, but not as a control plane", status)
        if not response.is_success:
            raise ApiError(f"{answer.get('detail', 'refused')} (HTTP {status})", status, answer)
        return answer
