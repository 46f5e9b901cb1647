"""More Checks than a node can answer, and then few again.

They go straight to the node with a deadline, as Envoy sets one: at these rates an Envoy on the
load's core would be overloaded first.
"""

from bench import datasets, load, peers
from bench.report import Result
from bench.rig import settle

_CALM_RATE, _CALM_MS = 500, 20
# The deadline in ms, and the most calls in flight. Envoy's circuit breaker allows 1,024.
_CASES = (1000, 1024), (200, 1024), (50, 1024), (200, 20_000)


def run(rig):
    count, seconds = rig.size.medium, rig.size.seconds
    node = rig.node(datasets.control_with(rig, count, datasets.PLAIN))
    settle(node)
    keys = load.shuffled_keys(count)
    capacity = load.flood(peers.gateway_to(rig, node), load.uri_file(rig, keys), seconds)
    one = load.Paced(rig, load.direct(rig, node, keys[0], 1000), 100, 0.01)
    answer_bytes, rows = one.body_bytes(), []
    for deadline_ms, in_flight in _CASES:
        requests = load.direct(rig, node, keys[0], deadline_ms)
        allowed = node.metric("authz_checks_total", reason="ok")
        calm = load.Paced(rig, requests, _CALM_RATE, 3 * seconds + 1)
        surge = load.Paced(rig, requests, 1.5 * capacity, seconds, in_flight)
        offered = surge.samples()
        began, ended = min(offered).sent_at, max(offered).sent_at
        after = [it for it in calm.samples() if it.sent_at > ended]
        assert after, "the surge outlasted the calm"
        allowed = node.metric("authz_checks_total", reason="ok") - allowed
        # A call that is shed, or passes its deadline, ends with no body.
        in_surge, in_calm = (it.body_bytes() / answer_bytes for it in (surge, calm))
        troubled = (it for it in after if it.milliseconds > _CALM_MS)
        counts = len(offered), in_surge, allowed - in_surge - in_calm
        rows.append(
            (
                f"{deadline_ms} ms",
                f"{in_flight:,}",
                *(f"{it / (ended - began):,.0f}/s" for it in counts),
                f"{max((it.sent_at - ended for it in troubled), default=0) * 1000:.0f} ms",
            )
        )
    result = Result()
    result.table(
        (
            "Deadline",
            "In flight",
            "Sent",
            "Allowed in time",
            "Decided too late",
            "Back to normal in",
        ),
        *rows,
    )
    return result
