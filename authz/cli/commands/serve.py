"""`authz serve`."""

import typer

from authz.cli.options import with_settings
from authz.node.settings import NodeSettings
from authz.runtime.settings import SettingsSource

app = typer.Typer()


@app.command("serve")
@with_settings
def serve(source: SettingsSource[NodeSettings]) -> None:
    """Run a node: answer Envoy's Checks from memory."""
    from authz.node import app as node

    node.serve(source)
