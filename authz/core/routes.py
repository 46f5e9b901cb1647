"""What a route needs: from Envoy's `context_extensions`, or else from the node's own list."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from authz.core.fields import MAX_SCOPES
from authz.core.freshness import Mode
from authz.core.paths import PathPattern, host_matches, host_name, path_segments
from authz.core.scopes import check_scope, covers, names_a_write, split_scopes
from authz.core.verdict import Reason

_SAFE_METHODS = (b"GET", b"HEAD", b"OPTIONS")
_SWITCHES = ("public", "read_only", "shadow")


@dataclass(frozen=True, slots=True)
class Route:
    """A field that is None was not given."""

    scopes: frozenset[str] = frozenset()
    public: bool | None = None
    read_only: bool | None = None
    on_unavailable: Mode | None = None
    shadow: bool | None = None
    refusal: Reason | None = None  # why there is no usable route
    problem: str = ""  # for the operator, never for the client

    @property
    def names_its_needs(self) -> bool:
        return bool(self.scopes or self.public or self.refusal)


@dataclass(frozen=True)
class RouteRule:
    route: Route
    path: PathPattern
    host: str = "*"
    methods: frozenset[bytes] = frozenset()  # empty: any


def route_from_context(context: Iterable[tuple[str, str]]) -> Route:
    route = Route()
    for name, text in context:
        try:
            route = _with_extension(route, name, text.strip())
        except ValueError as error:
            problem = f"context extension {name[:64]!r}: {error}"
            return Route(refusal=Reason.BAD_ROUTE_CONFIG, problem=problem)
    # Routes inherit `public` from their virtual host, so naming a scope must override it.
    return replace(route, public=False) if route.scopes else route


def _with_extension(route: Route, name: str, text: str) -> Route:
    if name not in ("scopes", "on_unavailable", *_SWITCHES):
        raise ValueError("expected scopes, public, read_only, on_unavailable or shadow")
    if not text:  # how a route blanks a value that it inherits
        return route
    if name == "scopes":
        scopes = split_scopes(text)
        if not 1 <= len(scopes) <= MAX_SCOPES:
            raise ValueError(f"expected 1 to {MAX_SCOPES} scopes")
        return replace(route, scopes=frozenset(map(check_scope, scopes)))
    if name == "on_unavailable":
        if text.lower() not in list(Mode):
            raise ValueError(f"expected one of {', '.join(Mode)}")
        return replace(route, on_unavailable=Mode(text.lower()))
    if text.lower() not in ("true", "false"):
        raise ValueError("expected true or false")
    return replace(route, **{name: text.lower() == "true"})  # type: ignore[arg-type]


def route_from_rules(
    rules: Sequence[RouteRule], context: Route, host: bytes, method: bytes, target: bytes
) -> Route:
    """The first rule that matches, under whatever fields the context gives."""
    segments = path_segments(target)
    if segments is None:
        return replace(context, refusal=Reason.AMBIGUOUS_PATH)
    name, method = host_name(host), method.upper()
    for rule in rules:
        if (
            (not rule.methods or method in rule.methods)
            and host_matches(rule.host, name)
            and rule.path.matches(segments, any_case=True)
        ):
            # Some servers ignore case, so /ADMIN must not fall through to a weaker rule.
            if not rule.path.matches(segments):
                return replace(context, refusal=Reason.AMBIGUOUS_PATH)
            return _overlay(rule.route, context)
    return replace(context, refusal=Reason.NO_ROUTE)


@lru_cache(maxsize=1024)
def _overlay(route: Route, context: Route) -> Route:
    given = {name: getattr(context, name) for name in ("on_unavailable", *_SWITCHES)}
    return replace(route, **{name: value for name, value in given.items() if value is not None})


def is_read_only(route: Route, method: bytes, read_scopes: Sequence[str]) -> bool:
    if names_a_write(route.scopes):
        return False
    if route.read_only:
        return True
    if route.scopes:
        return all(any(covers(read, scope) for read in read_scopes) for scope in route.scopes)
    return method in _SAFE_METHODS
