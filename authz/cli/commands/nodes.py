"""`authz nodes`: the fleet that receipts speak of."""

from typing import Annotated

import typer

from authz.cli import admin
from authz.cli.admin import AdminSettings, AsJson, Limit
from authz.cli.options import with_settings
from authz.cli.output import print_json, print_list

app = typer.Typer(name="nodes", help="See the fleet, and forget nodes.")


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context, as_json: AsJson = False) -> None:
    if context.invoked_subcommand is None:
        app(["list", "--json"] if as_json else ["list"], prog_name=context.command_path)


@app.command("list")
@with_settings
def list_nodes(settings: AdminSettings, limit: Limit = 0, as_json: AsJson = False) -> None:
    """List the nodes that may still admit a key. Lag is the age of their oldest missing change."""
    with admin.connect(settings) as api:
        items = admin.read_list(api, "/v1/nodes", limit, **settings.list_filter)
    print_list(
        items,
        as_json,
        "No node is known.",
        node="node_id",
        instance="instance_id",
        project="project_id",
        env="env",
        state="state",
        lag_seconds="lag_seconds",
        last_seen="last_seen_at",
        address="address",
        tenants="tenant_ids",
    )


@app.command()
@with_settings
def forget(
    settings: AdminSettings,
    node_id: Annotated[str, typer.Argument(metavar="NODE", help="The node's id.")],
    instance_id: Annotated[
        str | None, typer.Option("--instance-id", "--instance", help="If several share the id.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Leave a node out of receipts. Do this only once it has stopped for good."""
    with admin.connect(settings) as api:
        query = {"instance_id": instance_id, **settings.list_filter}
        node = api.request("DELETE", admin.path("nodes", node_id), query=query)
    if as_json:
        print_json(node)
    else:
        print(f"Forgot {node['node_id']} (instance {node['instance_id']}).")
