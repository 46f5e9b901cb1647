"""Several replicas on one PostgreSQL database."""

import shutil
from contextlib import ExitStack

import pytest

from tests.control.helpers import Project, in_background, names
from tests.control.test_restore import forget_awaited_replicas, is_journaled
from tests.support.control import ControlPlane
from tests.support.node import Node
from tests.support.postgres import Postgres
from tests.support.processes import run_authz, wait_for
from tests.support.relay import Relay


@pytest.fixture(scope="module", params=["notified", "polling"])
def replicas(request, postgres, tmp_path_factory):
    notify = {"listen_notify": request.param == "notified"}
    with (
        ControlPlane(tmp_path_factory.mktemp("a"), postgres.new_database(), **notify) as first,
        ControlPlane(tmp_path_factory.mktemp("b"), replica_of=first, **notify) as second,
    ):
        yield first, second


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def here(replicas):
    return Project(replicas[0])


@pytest.fixture
def there(replicas, here):
    return Project(replicas[1], here.id, here.node_token)


def test_a_write_on_one_replica_reaches_a_node_on_another_and_the_receipt_names_it(here, there):
    key = here.mint()
    following = in_background(there.node("far").walk().follow_until_revoked, key)
    receipt = here.revoke(key, wait=True, timeout=50)
    assert (receipt["confirmed"], names(receipt["acked"])) == (True, ["far"])
    following.result()


def test_a_replica_is_never_caught_up_without_the_others_last_write(here, there):
    node = there.node("far").walk()
    for _ in range(20):
        key = here.mint()
        assert [change["key"]["id"] for change in node.poll()] == [key["id"]]


def test_a_cursor_works_on_any_replica(here, there):
    keys = [here.mint() for _ in range(2)]
    cursor = here.node().page("snapshot", max_keys=1)["next_cursor"]
    assert (
        there.node().page("snapshot", max_keys=1, cursor=cursor)["keys"][0]["id"] == keys[1]["id"]
    )


def test_a_node_that_signed_off_at_one_replica_is_refused_and_then_recorded_again_by_the_other(
    here, there
):
    node = there.node("n").walk()
    here.node("n").post("sign-off")
    assert node.get("delta", since=node.version).status_code == 409
    node.poll(generation=1)
    assert names(here.revoke(here.mint())["pending"]) == ["n"]


def test_a_token_revoked_at_one_replica_loses_its_stream_at_the_other(here, there):
    token = here.token("node")
    node = Project(there.plane, here.id, token["token"]).node()
    with node.stream() as stream:
        here.call("POST", f"/v1/tokens/{token['id']}/revoke")
        assert node.get("count").status_code == 401
        assert "event: heartbeat" not in list(stream.iter_lines())


def test_either_replicas_journal_is_enough_after_a_restore(postgres, here, there):
    key = here.mint()
    dump = postgres.back_up(here.plane.database)
    here.revoke(key)
    wait_for(lambda: is_journaled(there.plane, key))
    here.plane.kill()
    shutil.rmtree(here.plane.journal_dir)
    try:
        postgres.restore(here.plane.database, dump)
        wait_for(lambda: there.node().get("snapshot").status_code == 503)
        forget_awaited_replicas(there.plane)
        assert there.node().walk().state_of(key) == "revoked"
    finally:
        here.plane.start()


def test_a_late_journal_undoes_no_newer_change_and_loses_none_of_its_own(postgres, here, there):
    key = here.mint(scopes=["a"])
    dump = postgres.back_up(here.plane.database)
    there.plane.kill()
    here.update(key, disabled=True, scopes=["a", "b"])
    here.plane.kill()
    postgres.restore(here.plane.database, dump)
    there.plane.start()
    receipt = there.call("PATCH", f"/v1/keys/{key['id']}", {"scopes": []}, wait=True, timeout=0)[
        "receipt"
    ]
    assert (receipt["confirmed"], len(receipt["awaited_journals"])) == (False, 1)
    here.plane.start()
    assert there.receipt(receipt["version"], wait=True, timeout=50)["confirmed"]
    assert [there.read(key)[name] for name in ("state", "scopes")] == ["disabled", []]


def test_nothing_is_called_unknown_while_a_journal_that_may_have_it_is_awaited(
    postgres, here, there, tmp_path
):
    older = here.mint()
    dump = postgres.back_up(here.plane.database)
    there.plane.kill()
    lost, token = here.mint(tenant_id="newcomer"), here.token("manager")
    here.plane.kill()
    postgres.restore(here.plane.database, dump)
    there.plane.start()
    changes = [
        ("POST", f"/v1/keys/{lost['id']}/revoke", None),
        ("PATCH", f"/v1/keys/{lost['id']}", {"disabled": True}),
        ("POST", "/v1/tenants/newcomer/revoke", {"project_id": here.id, "env": "live"}),
        ("POST", f"/v1/tokens/{token['id']}/revoke", None),
        ("POST", "/v1/keys/revoke", {"keys": [lost["key"]]}),
    ]
    (leak := tmp_path / "leak").write_text(f"{older['key']} {lost['key']}")
    try:
        for method, path, body in changes:
            answer = there.plane.api.request(method, path, json=body)
            assert (answer.status_code, answer.json()["reason"]) == (503, "recovering"), path
        revoked = run_authz("keys", "revoke", "--leaked", leak, env=there.plane.cli_env)
        assert (revoked.returncode, "is awaited" in revoked.stderr) == (1, True)
        assert there.read(older)["state"] == "revoked"
    finally:
        here.plane.start()
    assert there.call("POST", "/v1/keys/revoke", {"keys": [lost["key"], "x" * 30]})[
        "unmatched"
    ] == [1]
    assert there.plane.api.post("/v1/keys/key_none/revoke").status_code == 404


def test_a_node_keeps_what_only_an_awaited_journal_has_whatever_else_changes(
    postgres, here, there, tmp_path, cleanup
):
    def set_tenant(project, tenant_id, **fields):
        path = f"/v1/tenants/{tenant_id}"
        return project.call("PATCH", path, here.feed | fields, wait=project is here)

    disabled, of_disabled, of_enabled = (here.mint(it) for it in ("acme", "globex", "initech"))
    set_tenant(here, "initech", disabled=True)
    relay = cleanup.enter_context(Relay(here.plane, there.plane))
    feed = {"project_id": here.id, "node_token": here.node_token}
    node = Node(tmp_path, relay, poll_interval="100ms", **feed).start()
    cleanup.callback(node.kill)
    dump = postgres.back_up(here.plane.database)
    there.plane.kill()
    here.update(disabled, disabled=True)
    set_tenant(here, "globex", disabled=True)
    assert set_tenant(here, "initech", disabled=False)["receipt"]["confirmed"]
    here.plane.kill()
    postgres.restore(here.plane.database, dump)
    there.plane.start()
    try:
        there.update(disabled, metadata={"a": 1})
        set_tenant(there, "globex", name="Globex")
        there.update(of_enabled, metadata={"a": 2})
        last = there.mint("initech")
        wait_for(lambda: node.check(last["key"]).reason != "unknown_key")
        answers = [node.check(it["key"]) for it in (disabled, of_disabled, of_enabled, last)]
        rotation = there.api.post(f"/v1/keys/{disabled['id']}/rotate", json={"grace_seconds": 0})
    finally:
        here.plane.start()
    assert [it.reason for it in answers] == ["disabled", "disabled", "ok", "ok"]
    assert answers[2].headers["x-authz-metadata"] == '{"a":2}'
    assert (rotation.status_code, rotation.json().get("reason")) == (503, "recovering")


def test_a_restore_of_the_servers_files_gives_a_new_node_no_revoked_key(tmp_path, cleanup):
    server = cleanup.enter_context(Postgres())
    writer = cleanup.enter_context(ControlPlane(tmp_path / "a", server.new_database()))
    other = cleanup.enter_context(ControlPlane(tmp_path / "b", replica_of=writer))
    here, there = Project.first(writer), Project.first(other)
    key = here.mint()
    other.kill()
    backup = server.back_up_files()
    assert here.revoke(key, wait=True)["confirmed"]
    writer.kill()
    server.restore_files(backup)
    other.start()
    answer = there.node("new").get("snapshot")
    assert (answer.status_code, answer.json().get("reason")) == (503, "recovering")
    writer.start()
    assert there.node("new").walk().state_of(key) == "revoked"


def test_a_key_that_is_minted_after_a_restore_outlives_its_tenants_lost_revocation(
    postgres, here, there
):
    here.mint()
    # Versions then stand still while the clock catches up, as they do within one second.
    ahead = here.node().walk().version + 3_600_000_000
    assert here.node().get("delta", since=ahead).status_code == 410
    there.plane.kill()
    dump = postgres.back_up(here.plane.database)
    here.revoke_tenant("acme")
    here.plane.kill()
    postgres.restore(here.plane.database, dump)
    there.plane.start()
    later = there.mint()
    here.plane.start()
    assert [it["id"] for it in there.list("keys", state="active")] == [later["id"]]
