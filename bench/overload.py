"""More Checks than a node can answer, and then few again."""

from bench import datasets, load, peers
from bench.report import Result
from bench.rig import settle

_TIMEOUT_MS = 200
_CALM_RATE = 1000
_CALM_MS = 20
_OVERLOAD = 1.5


def run(rig):
    count, seconds = rig.size.medium, rig.size.seconds
    node = rig.node(datasets.control_with(rig, count, datasets.PLAIN))
    settle(node)
    keys = load.shuffled_keys(count)
    capacity = load.flood(peers.gateway_to(rig, node), load.uri_file(rig, keys), seconds)
    rows = []
    for timeout_ms in (_TIMEOUT_MS, 20):
        gateway = peers.gateway_to(rig, node, timeout=f"{timeout_ms / 1000}s")
        phases = (_OVERLOAD * capacity, 2 * seconds), (_CALM_RATE, seconds)
        handled = node.metric("authz_checks_total")
        samples = sorted(load.Paced(rig, gateway, keys, *phases).samples())
        handled = node.metric("authz_checks_total") - handled
        calm_from = samples[-_CALM_RATE * seconds].sent_at
        storm = [it for it in samples if it.sent_at < calm_from]
        lasted = calm_from - storm[0].sent_at
        troubled = (it for it in samples if it.status != 200 or it.milliseconds > _CALM_MS)
        recovery = max((it.sent_at - calm_from for it in troubled), default=0)
        wasted = handled - sum(it.status == 200 for it in samples)
        rows.append(
            (
                f"{timeout_ms} ms",
                f"{len(storm) / lasted:,.0f}/s",
                f"{sum(it.status == 200 for it in storm) / lasted:,.0f}/s",
                f"{wasted / lasted:,.0f}/s",
                f"{max(recovery, 0) * 1000:.0f} ms",
            )
        )
    result = Result()
    result.table(
        ("Envoy's timeout", "Offered", "Allowed in time", "Decided too late", "Back to normal in"),
        *rows,
    )
    return result
