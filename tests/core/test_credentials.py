import pytest

from authz.core.credentials import find_credential, parse_key_source

SOURCES = [parse_key_source(text) for text in ("header:X-Key", "bearer", "query:k", "cookie:k")]


def find(target=b"/", **headers):
    by_name = {name.replace("_", "-"): value for name, value in headers.items()}
    return find_credential(SOURCES, by_name, target, is_key=lambda token: token == b"HELD")


@pytest.mark.parametrize("value", [b"Bearer K", b"bearer K", b"BEARER \t K "])
def test_bearer_is_read_in_any_letter_case(value):
    assert find(authorization=value) == (b"K", ("authorization",), {})


@pytest.mark.parametrize("value", [b"Basic dTpw", b"Bearer", b"BearerK", b""])
def test_another_scheme_is_not_a_key_and_is_kept(value):
    assert find(authorization=value) == (None, (), {})


@pytest.mark.parametrize("value", [b"Bearer A,Bearer B", b"Basic dTpw,Bearer B"])
def test_joined_authorization_headers_are_seen_as_several_and_removed(value):
    key, remove, _ = find(authorization=value)
    assert b"," in key
    assert remove == ("authorization",)


def test_the_upstreams_own_bearer_token_is_kept_behind_a_key_header():
    assert find(x_key=b"K", authorization=b"Bearer a.KK.jwt") == (b"K", ("x-key",), {})


@pytest.mark.parametrize("token", [b"K", b"HELD"])
def test_a_key_in_a_later_source_is_removed_too(token):
    found = find(b"/?k=Q", x_key=b"K", authorization=b"Bearer " + token, cookie=b"k=C")
    assert found == (b"K", ("x-key", "authorization", "cookie"), {":path": b"/"})


def test_an_empty_source_is_not_present():
    assert find(b"/?k=", x_key=b"", cookie=b"k=C")[0] == b"C"


@pytest.mark.parametrize(
    ("target", "key", "rest"),
    [
        (b"/a?k=K", b"K", b"/a"),
        (b"/a?z=%2F+1&flag&k=K&&b=", b"K", b"/a?z=%2F+1&flag&&b="),
        (b"/a?%6b=K%2B+&kk=1", b"K++", b"/a?kk=1"),
        (b"/a?k=A&x=k&k=B", b"A,B", b"/a?x=k"),
    ],
)
def test_a_query_key_is_removed_without_disturbing_the_rest(target, key, rest):
    assert find(target) == (key, (), {":path": rest})


@pytest.mark.parametrize(
    ("cookies", "key", "rest"),
    [
        (b"a=1; k=K; b=x,y", b"K", b"a=1; b=x,y"),
        (b'k="K";kk=k=2', b"K", b"kk=k=2"),
        (b"a=1,k=K", b"K", b"a=1"),
        (b"k=A; a=1; k=B", b"A,B", b"a=1"),
    ],
)
def test_a_cookie_key_is_removed_without_disturbing_the_rest(cookies, key, rest):
    assert find(cookie=cookies) == (key, (), {"cookie": rest})
