"""`authz canary`."""

from typing import Annotated

import typer

from authz.canary.settings import CanarySettings
from authz.cli.options import with_settings

app = typer.Typer()


@app.command("canary")
@with_settings
def canary(
    settings: CanarySettings,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")] = False,
) -> None:
    """Revoke a throw-away key and time each node's first refusal. Exits 1 if one is late."""
    from authz.canary.app import measure_forever, measure_once

    if settings.continuous:
        measure_forever(settings)
    if not measure_once(settings, as_json):
        raise typer.Exit(1)
