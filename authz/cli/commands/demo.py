"""`authz demo`."""

import typer

from authz.cli.options import with_settings
from authz.demo.settings import DemoSettings

app = typer.Typer()


@app.command("demo")
@with_settings
def demo(settings: DemoSettings) -> None:
    """Run a control plane, two nodes and Envoy on loopback, with a tour and a key to try."""
    from authz.demo.app import run_demo

    raise typer.Exit(run_demo(settings))
