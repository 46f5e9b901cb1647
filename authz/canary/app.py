"""The two ways to run the canary: once for a person or a script, or continuously for Prometheus."""

import json
import signal
import sys
import time
from collections.abc import Sequence
from typing import NoReturn

import structlog
from prometheus_client import start_http_server
from rich.console import Console
from rich.table import Table
from rich.text import Text

from authz.canary.metrics import CanaryMetrics
from authz.canary.node_client import NodeDialer
from authz.canary.objective import OBJECTIVE, Outcome, Probe, missed_targets
from authz.canary.rounds import run_round
from authz.canary.settings import CanarySettings
from authz.runtime.api_client import ApiClient
from authz.runtime.errors import UserError
from authz.runtime.logs import configure_logs

log = structlog.get_logger()


def measure_once(settings: CanarySettings, as_json: bool) -> bool:
    """Whether the objective was met."""
    probes = run_round(settings)
    missed = missed_targets(probes)
    if as_json:
        nodes = [probe._asdict() for probe in probes]
        print(json.dumps({"met": not missed, "missed": [it.name for it in missed], "nodes": nodes}))
    else:
        _print_table(probes)
        targets = ", ".join(f"{it.name} within {it.seconds} s" for it in missed or OBJECTIVE)
        print(f"Objective {'missed' if missed else 'met'}: {targets}.")
    return not missed


def _print_table(probes: Sequence[Probe]) -> None:
    table = Table(box=None, pad_edge=False)
    for heading in ("NODE", "ADDRESS", "OUTCOME", "AFTER"):
        table.add_column(heading, overflow="fold")
    for probe in probes:
        after = "-" if probe.seconds is None else f"{probe.seconds * 1000:.0f} ms"
        cells = probe.node_id, probe.address, probe.outcome, after
        table.add_row(*(Text(_printable(cell)) for cell in cells))
    Console().print(table)
    for probe in probes:
        if probe.detail:
            print(_printable(f"{probe.node_id}: {probe.detail}"))


def _printable(text: str) -> str:
    """Nodes write some of this text, and must not be able to drive the terminal."""
    return text.encode("unicode_escape").decode()


def measure_forever(settings: CanarySettings) -> NoReturn:
    configure_logs(settings.log_level)
    # A bad token or certificate file stops start-up. Later, it only fails rounds.
    ApiClient(settings).close()
    NodeDialer(settings)
    metrics, listen = CanaryMetrics(), settings.metrics_listen
    try:
        start_http_server(listen.port, listen.host, metrics.registry)
    except OSError as error:
        raise UserError(f"metrics_listen: cannot listen on {listen}: {error.strerror}") from None
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: sys.exit())
    log.info("listening", metrics=str(listen))
    while True:
        next_round = time.monotonic() + settings.round_interval
        _record_round(settings, metrics)
        time.sleep(max(next_round - time.monotonic(), 0))


def _record_round(settings: CanarySettings, metrics: CanaryMetrics) -> None:
    try:
        probes = run_round(settings)
    except UserError as error:
        metrics.record_failed_round()
        log.error("round_failed", error=str(error))
        return
    metrics.record_round(probes)
    for probe in probes:
        if missed_targets([probe]):
            log.warning("probe_missed", **probe._asdict())
    refused = sum(probe.outcome is Outcome.REFUSED for probe in probes)
    slowest = max((probe.seconds for probe in probes if probe.seconds is not None), default=None)
    log.info("round", nodes=len(probes), refused=refused, slowest_seconds=slowest)
