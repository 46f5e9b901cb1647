"""A request's path, and a pattern of the node's `routes`."""

import posixpath
from contextlib import suppress
from urllib.parse import unquote_to_bytes

from authz.core.paths import PathPattern, path_segments


def seeds():
    return [b"/orders/1/items/?a=/../b", b"/a/%2e%2E/b", b"/a/*/**/%41", b"/a;b//c\\%252f#"]


def try_input(target):
    segments = path_segments(target)
    if segments is None:
        return
    # An upstream that decodes twice, or normalises, must arrive at the same path.
    path = b"/" + b"/".join(segments)
    lenient = unquote_to_bytes(unquote_to_bytes(target.partition(b"?")[0])).replace(b"\\", b"/")
    assert posixpath.normpath(lenient) == path
    pattern = None
    with suppress(ValueError):
        pattern = PathPattern.parse(target.decode())
    assert pattern is None or pattern.matches(segments)
