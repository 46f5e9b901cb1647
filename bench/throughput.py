"""Decisions a second on one core, beside the transport alone, Envoy and OPA."""

import statistics
import time
from functools import partial

from bench import datasets, load, peers
from bench.report import Result
from bench.rig import ALL_CORES, alternate, cpu_seconds, median_ratio, resident_bytes, settle

EMPTY, STOCK = "Empty grpcio server, on our thread pool", "Empty grpcio server, stock"
ALLOWS, FORGED, LIMITED = "Node, allows", "Node, forged keys", "Node, allows with 2 rate limits"


def run(rig):
    count, seconds = rig.size.medium, rig.size.seconds
    valid = load.uri_file(rig, load.shuffled_keys(count))
    forged = load.uri_file(rig, load.shuffled_keys(count, first=count))
    plain = rig.node(datasets.control_with(rig, count, datasets.PLAIN))
    limited = rig.node(datasets.control_with(rig, count))
    empty, opa = peers.empty_grpc_server(rig), peers.opa(rig, count)
    roaming = rig.node(datasets.control_with(rig, count, datasets.PLAIN), *ALL_CORES)
    bare, built_in = peers.envoy_alone(rig), peers.envoy_with_api_keys(rig, count)
    settle(limited)

    def through_envoy(server, uris=valid, status="2xx"):
        return server, partial(load.flood, peers.gateway_to(rig, server), uris, seconds, status)

    contenders = {
        ALLOWS: through_envoy(plain),
        EMPTY: through_envoy(empty),
        "Node, allows, free to use the load's core too": through_envoy(roaming),
        STOCK: through_envoy(peers.empty_grpc_server(rig, "--stock")),
        FORGED: through_envoy(plain, forged, "4xx"),
        LIMITED: through_envoy(limited),
        "OPA, by its REST API": (opa, partial(load.flood_by_post, opa.url, opa.script, seconds)),
        "Envoy's api_key_auth": (built_in, partial(load.flood, built_in, valid, seconds)),
        "Envoy with no check": (bare, partial(load.flood, bare, valid, seconds)),
    }
    runs = {name: partial(_measure, *contender) for name, contender in contenders.items()}
    alternate(1, runs)  # to warm up
    measured = alternate(rig.size.rounds, runs)
    rates = {name: [rate for rate, _ in results] for name, results in measured.items()}
    medians = {name: statistics.median(values) for name, values in rates.items()}
    ratios = {name: median_ratio(values, rates[EMPTY]) for name, values in rates.items()}

    result = Result()
    result.table(
        (f"At {count:,} keys", "Per second", "Range", "To empty, our pool", "Core busy", "Memory"),
        *(
            (
                name,
                f"{medians[name]:,.0f}",
                f"{min(rates[name]):,.0f} to {max(rates[name]):,.0f}",
                f"{ratios[name]:.2f}",
                f"{statistics.median(busy for _, busy in measured[name]):.0%}",
                f"{resident_bytes(contenders[name][0]) / 2**20:.0f} MiB",
            )
            for name in sorted(medians, key=medians.get)
        ),
    )
    for name in (ALLOWS, FORGED, LIMITED):
        for baseline, label in ((STOCK, "stock"), (EMPTY, "on our pool")):
            ratio = median_ratio(rates[name], rates[baseline])
            result.at_least(f"{name}, to empty grpcio {label}", ratio, 0.85)

    def draw(axes):
        names = sorted(medians, key=medians.get, reverse=True)
        colours = ["tab:blue" if name.startswith("Node") else "silver" for name in names]
        bars = axes.barh(names, [medians[name] for name in names], color=colours)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3)
        axes.set_xlabel("requests a second on one core")

    result.draw = draw
    return result


def _measure(server, flood):
    cpu, started = cpu_seconds(server), time.monotonic()
    rate = flood()
    return rate, (cpu_seconds(server) - cpu) / (time.monotonic() - started)
