"""`authz explain`: why a key and a request get their answer."""

import ipaddress
import os
import sys
import time
from typing import Annotated

import typer

from authz.cli import admin
from authz.cli.admin import AsJson
from authz.cli.explaining.settings import ExplainSettings, load
from authz.cli.options import with_settings
from authz.cli.output import print_json
from authz.core.keys import MAX_KEY_BYTES
from authz.runtime.errors import SettingsError
from authz.runtime.settings import SettingsSource

app = typer.Typer()


@app.command("explain")
@with_settings
def explain(
    source: SettingsSource[ExplainSettings],
    key_id: Annotated[str | None, typer.Option(help="The key's id, in place of the key.")] = None,
    key: Annotated[
        str | None, typer.Option(help="The key. This leaves it in the shell's history.")
    ] = None,
    no_key: Annotated[bool, typer.Option("--no-key", help="A request without a key.")] = False,
    method: Annotated[str, typer.Option(help="The request's method.")] = "GET",
    host: Annotated[str, typer.Option(help="The request's host.")] = "",
    path: Annotated[str, typer.Option(help="The path, as Envoy passes it on.")] = "/",
    context: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=VALUE",
            help="A context extension of Envoy's route, such as scopes=read:orders. Repeatable.",
        ),
    ] = None,
    address: Annotated[str, typer.Option(help="The client's IP address.")] = "",
    age: Annotated[
        float,
        typer.Option(
            parser=admin.duration,
            metavar="DURATION",
            show_default=False,
            help="What if the node had been cut off for this long?",
        ),
    ] = 0.0,
    incomplete: Annotated[
        bool, typer.Option("--incomplete", help="What if the node's store were missing keys?")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Say why a request gets its answer. The key is read from standard input, or asked for.

    Only its hash leaves this machine. --config takes a node's own file.
    """
    from authz.cli.explaining import lookup, wording
    from authz.cli.explaining.replay import Question, replay

    if (key_id is not None) + (key is not None) + no_key > 1:
        raise SettingsError("give at most one of --key-id, --key and --no-key")
    if not path.startswith("/"):
        raise SettingsError("--path: expected a path such as /orders. The host goes in --host")
    settings = load(source)
    question = Question(
        method.upper(), host, path, _context(context or []), _address(address), age, incomplete
    )
    presented = found = None
    if key_id is not None:
        found = lookup.by_id(settings, key_id)
    elif not no_key:
        presented = _read_key(key)
        found = lookup.by_key(settings, presented)
    now = time.time()
    facts = wording.report(replay(question, settings, presented, found, now), now)
    if as_json:
        print_json(facts)
    else:
        wording.print_report(facts)


def _read_key(given: str | None) -> bytes:
    if given is None and sys.stdin.isatty():
        given = typer.prompt("Key", hide_input=True, err=True)
    raw = sys.stdin.buffer.read(4 * MAX_KEY_BYTES) if given is None else os.fsencode(given)
    key = raw.removeprefix(b"\xef\xbb\xbf").strip()
    if not 0 < len(key) <= MAX_KEY_BYTES or len(key.splitlines()) > 1:
        raise SettingsError(
            f"expected one key of up to {MAX_KEY_BYTES} bytes on standard input, "
            "or else --key-id or --no-key"
        )
    return key


def _context(pairs: list[str]) -> dict[str, str]:
    context = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals or name in context or not pair.isprintable():
            raise SettingsError("--context: expected NAME=VALUE, with each name once")
        context[name] = value
    return context


def _address(text: str) -> str:
    try:
        return text and str(ipaddress.ip_address(text))
    except ValueError:
        raise SettingsError("--address: expected an IP address, such as 203.0.113.7") from None
