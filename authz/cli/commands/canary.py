"""`authz canary`."""

from collections.abc import Sequence

import typer

from authz.canary.objective import OBJECTIVE, Probe, missed_targets
from authz.canary.settings import CanarySettings
from authz.cli.admin import AsJson
from authz.cli.options import with_settings
from authz.cli.output import as_text, print_json, print_table

app = typer.Typer()


@app.command("canary")
@with_settings
def canary(settings: CanarySettings, as_json: AsJson = False) -> None:
    """Revoke a throw-away key and time each node's first refusal. Exits 1 if one is late."""
    from authz.canary.app import measure_forever
    from authz.canary.rounds import run_round

    if settings.continuous:
        measure_forever(settings)
    probes = run_round(settings)
    missed = missed_targets(probes)
    if as_json:
        nodes = [probe._asdict() for probe in probes]
        print_json({"met": not missed, "missed": [it.name for it in missed], "nodes": nodes})
    else:
        _print_probes(probes)
        targets = ", ".join(f"{it.name} within {it.seconds} s" for it in missed or OBJECTIVE)
        print(f"Objective {'missed' if missed else 'met'}: {targets}.")
    if missed:
        raise typer.Exit(1)


def _print_probes(probes: Sequence[Probe]) -> None:
    rows = (
        (node_id, address, outcome, None if seconds is None else f"{seconds * 1000:.0f} ms")
        for node_id, address, outcome, seconds, _ in probes
    )
    print_table(("node", "address", "outcome", "after"), rows)
    for probe in probes:
        if probe.detail:
            print(as_text(f"{probe.node_id}: {probe.detail}"))
