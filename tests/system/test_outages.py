"""Real nodes while the control plane, the network or the disk fails."""

import resource
import signal

import pytest

from authz.core.keys import mint_key
from tests.support.relay import Relay

FORGED = mint_key("kr", "live")
READ, WRITE = {"scopes": "read:orders"}, {"scopes": "write:orders"}
QUICK_CEILING = {"poll_interval": "100ms", "max_staleness": "500ms", "staleness_ceiling": "1s"}


def test_a_restarted_node_serves_from_disk_and_past_the_ceiling_only_reads(control, new_node):
    node = new_node(control).start()
    key = control.mint(scopes=["*"])["key"]
    control.kill()
    node.kill()
    assert node.start().status["source"] == "disk"
    assert (node.check(key, **WRITE).reason, node.serving) == ("ok", True)
    node.kill()
    node.start(**QUICK_CEILING).wait_for_status(past_ceiling=True)
    assert node.check(key, **WRITE).outcome == (503, "policy_stale")
    assert (node.check(key, **READ).reason, node.ready) == ("ok", True)
    assert node.metric("authz_feed_errors_total", cause="unreachable") > 0
    control.start()
    node.wait_for_reason(key, "ok", **WRITE)


def test_a_cold_node_refuses_a_forged_key_and_only_open_mode_admits_it(control, new_node):
    control.kill()
    node = new_node(control).start(ready=False)
    assert node.check(FORGED, **READ).outcome == (503, "policy_unavailable")
    assert (node.ready, node.serving, node.get("/healthz").status_code) == (False, False, 200)
    node.kill()
    answer = node.start(ready=False, on_unavailable="stale-then-open").check(FORGED, **READ)
    assert (answer.reason, answer.headers) == ("unverified", {"x-authz-verified": "false"})
    assert node.metric("authz_checks_total", reason="unverified") == 1
    control.start()
    node.wait_until(lambda: node.serving, "health")
    assert node.check(FORGED, **READ).reason == "unknown_key"


def test_a_node_from_disk_polls_before_its_first_answer(control, new_node):
    with Relay(control) as relay:
        node, minted = new_node(relay).start(), control.mint()
        node.kill()
        control.revoke(minted["id"], wait=False)
        relay.fault = "slow"
        assert node.start(ready=False).check(minted["key"]).reason == "revoked"


def test_a_hung_control_plane_delays_a_warm_start_only_briefly(control, new_node):
    node, key = new_node(control, request_timeout="1h").start(), control.mint()["key"]
    node.kill()
    control.signal(signal.SIGSTOP)
    assert node.start().check(key).reason == "ok"


def test_a_hung_request_is_given_up_and_polling_goes_on(control, new_node):
    with Relay(control) as relay:
        node = new_node(relay, push=False, poll_interval="100ms", request_timeout="1s").start()
        minted = control.mint()
        relay.fault = "hang"
        node.wait_until(lambda: "poll" in node.status["problems"], "a timeout")
        assert "did not answer in time" in node.status["last_error"]["message"]
        relay.fault = None
        assert control.revoke(minted["id"], timeout="60s")["confirmed"]


def test_a_damaged_snapshot_is_refused_and_the_node_runs_on(control, new_node):
    node, key = new_node(control).start(), control.mint()["key"]
    node.kill()
    (overlay,) = node.cache_dir.glob("*.overlay")
    overlay.write_bytes(overlay.read_bytes()[:-1])
    assert node.start().check(key).reason == "ok"
    assert node.metric("authz_snapshot_refused_total", cause="corrupt") == 1
    assert node.events("snapshot_failed")[0]["cause"] == "corrupt"
    node.wait_until(lambda: not node.status["problems"], "a new snapshot to end the problem")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_disk_that_takes_no_more_never_stops_serving_or_revoking(control, new_node):
    node = new_node(control).start()
    revoked, kept = control.mint(), control.mint()
    resource.prlimit(node.popen.pid, resource.RLIMIT_FSIZE, (64, 64))
    assert control.revoke(revoked["id"])["confirmed"]
    assert [node.check(it["key"]).reason for it in (revoked, kept)] == ["revoked", "ok"]
    assert node.metric("authz_snapshot_save_failures_total") == 1
    control.kill()
    node.kill()
    assert node.start(ready=False).check(revoked["key"]).status == 503


def test_a_project_that_is_too_large_stops_a_new_node_but_not_a_serving_one(control, new_node):
    bounds = {"max_cached_keys": 1, "max_auto_cached_keys": 2}
    serving = new_node(control, "serving", **bounds).start()
    for _ in range(3):
        control.mint()
    serving.wait_for_status(scope_too_large=True, ready=True, keys=2)
    assert serving.metric("authz_store_evictions_total") == 1
    assert serving.metric("authz_store_bound_raised") == 1
    fresh = new_node(control, "fresh", **bounds).start(ready=None)
    assert fresh.popen.wait(60) == 1
    assert "has 3 live keys" in fresh.events("exiting")[0]["error"]
    assert [node["node_id"] for node in control.call("GET", "/v1/nodes")["items"]] == ["serving"]


def test_a_rejected_token_is_named_and_a_rotated_one_needs_no_restart(control, new_node, tmp_path):
    old, token_file = control.new_token("node", env="live"), tmp_path / "token"
    token_file.write_text(old["token"])
    node = new_node(control, node_token=None, node_token_file=token_file, poll_interval="100ms")
    node.start()
    control.call("POST", f"/v1/tokens/{old['id']}/revoke")
    node.wait_until(lambda: node.metric("authz_feed_token_rejected"), "the rejection")
    assert (node.status["last_error"]["cause"], node.ready) == ("token_rejected", True)
    token_file.write_text(control.node_token)
    node.wait_for_status(problems={})
