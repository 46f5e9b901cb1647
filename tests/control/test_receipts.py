"""Receipts, and the registry of nodes behind them."""

import time

from tests.control.helpers import in_background, names, unix
from tests.support.processes import wait_for


def test_a_receipt_waits_for_every_node_and_names_it(project):
    key = project.mint()
    nodes = [project.node(name).walk() for name in ("a", "b")]
    following = [in_background(node.follow_until_revoked, key) for node in nodes]
    response = project.api.post(f"/v1/keys/{key['id']}/revoke?wait=true&timeout=50")
    receipt = response.json()
    assert (response.status_code, receipt["confirmed"], receipt["durability"]) == (
        200,
        True,
        "local",
    )
    assert (names(receipt["acked"]), receipt["pending"], receipt["stale"]) == (["a", "b"], [], [])
    for future in following:
        future.result()
    assert [node.version for node in nodes] == [receipt["version"]] * 2


def test_a_frozen_node_leaves_the_receipt_unconfirmed_and_is_named(project):
    key = project.mint()
    frozen = project.node("frozen", staleness_ceiling=120, max_policy_age=86_400).walk()
    frozen.ack()
    last_poll = time.time()
    frozen.poll()  # under its lease, so this one is not written down
    response = project.api.post(f"/v1/keys/{key['id']}/revoke?wait=true&timeout=100ms")
    assert (response.status_code, response.json()["confirmed"]) == (202, False)
    (entry,) = response.json()["pending"]
    assert entry["node_id"] == "frozen"
    assert last_poll + 120 <= unix(entry["stops_writes_at"]) <= time.time() + 136
    assert last_poll + 86_400 <= unix(entry["stops_reads_at"])


def test_a_node_past_its_ceiling_is_stale_and_does_not_hold_up_the_wait(project):
    project.node("old", staleness_ceiling=0.05).walk()
    wait_for(lambda: project.list("nodes")[0]["state"] == "stale")
    receipt = project.revoke(project.mint(), wait=True, timeout=300)
    assert (receipt["confirmed"], receipt["pending"]) == (False, [])
    assert [(n["node_id"], n["stops_reads_at"]) for n in receipt["stale"]] == [("old", None)]


def test_a_node_that_is_too_old_leaves_the_lists_until_it_polls_again(project):
    node = project.node("old", max_policy_age=0.05).walk()
    wait_for(lambda: project.list("nodes") == [])
    assert project.revoke(project.mint())["confirmed"]
    node.poll(max_policy_age=600)
    assert names(project.revoke(project.mint())["pending"]) == ["old"]


def test_signing_off_or_being_forgotten_lasts_only_until_the_next_request(project):
    node, key = project.node("n").walk(), project.mint()
    for leave in (
        lambda: node.post("sign-off"),
        lambda: project.api.delete("/v1/nodes/n", params=project.feed),
    ):
        assert leave().is_success
        node.post("usage", {"key_ids": [], "since": 1, "until": 2})
        assert project.revoke(key)["confirmed"]
        node.poll()
        assert names(project.revoke(key)["pending"]) == ["n"]


def test_two_processes_with_one_name_are_two_nodes(project):
    key = project.mint()
    first, _ = (project.node("n", instance_id=name).walk() for name in ("first", "second"))
    following = in_background(first.follow_until_revoked, key)
    project.revoke(key)
    following.result()
    lags = {node["instance_id"]: node["lag_seconds"] for node in project.list("nodes")}
    assert lags == {"first": 0, "second": None}
    assert project.api.delete("/v1/nodes/n", params=project.feed).status_code == 409
    project.call("DELETE", "/v1/nodes/n", instance_id="second", **project.feed)
    assert [node["instance_id"] for node in project.list("nodes")] == ["first"]


def test_a_version_that_the_log_never_had_is_not_an_acknowledgement(project):
    node = project.node("n").walk()
    node.ack(node.version + 10**9)
    assert project.list("nodes")[0]["acked"] is None
    assert names(project.revoke(project.mint())["pending"]) == ["n"]


def test_a_poll_can_carry_the_acknowledgement(project):
    node = project.node("n", address="10.0.0.7:9001", tenant_id=["acme"]).walk()
    node.poll(acked=node.version)
    (item,) = wait_for(lambda: [n for n in project.list("nodes") if n["acked"]])
    assert (item["acked"], item["state"], item["lag_seconds"]) == (node.version, "live", 0)
    assert (item["address"], item["tenant_ids"]) == ("10.0.0.7:9001", ["acme"])
    project.mint()
    assert project.list("nodes")[0]["lag_seconds"] > 0


def test_a_repeated_revocation_gets_a_receipt_of_its_own(project):
    key, node = project.mint(), project.node("n").walk()
    first = project.revoke(key)
    assert names(project.revoke(key)["pending"]) == ["n"]
    following = in_background(node.follow_until_revoked, key)
    following.result()
    again = in_background(project.revoke, key, wait=True, timeout=50)
    wait_for(lambda: (node.poll(), node.ack(), again.done())[-1])
    assert again.result()["confirmed"]
    assert again.result()["version"] > first["version"]


def test_a_revocation_across_environments_covers_both_fleets(plane, project):
    keys = [project.mint(), project.mint(env="test")]
    project.node("live").walk()
    staging = project.node("staging", env="test")
    staging.http = plane.client(project.token("node", env="test")["token"])
    staging.walk()
    receipt = project.call("POST", "/v1/keys/revoke", {"ids": [key["id"] for key in keys]})
    assert names(receipt["pending"]) == ["live", "staging"]


def test_other_writes_keep_their_status_and_carry_the_receipt(project):
    project.node("n").walk()
    body = project.feed | {"tenant_id": "acme"}
    response = project.api.post("/v1/keys?wait=true&timeout=0", json=body)
    assert response.status_code == 201
    assert names(response.json()["receipt"]["pending"]) == ["n"]
