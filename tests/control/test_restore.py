"""A restore of the database gives no access back, and locks nobody out."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from authz.control.log.records import BULK
from tests.control.helpers import Project, hash_of, names, records
from tests.support.control import ControlPlane
from tests.support.processes import flags, run_authz


class Backups:
    def __init__(self, url, directory, request):
        self.url = url
        self.file = directory / "backup.db"
        self.server = None if url.startswith("sqlite") else request.getfixturevalue("postgres")

    def take(self):
        if self.server:
            self.file = self.server.back_up(self.url)
        else:
            self._copy(self.url.removeprefix("sqlite:///"), self.file)

    def restore(self):
        if self.server:
            self.server.restore(self.url, self.file)
        else:
            self._copy(self.file, self.url.removeprefix("sqlite:///"))

    @staticmethod
    def _copy(source, target):
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
            old.backup(new)


@pytest.fixture
def project(new_database, tmp_path):
    with ControlPlane(tmp_path, new_database()) as plane:
        yield Project.first(plane)


@pytest.fixture
def backups(project, tmp_path, request):
    return Backups(project.plane.database, tmp_path, request)


def is_journaled(plane, key, state="revoked"):
    with closing(sqlite3.connect(plane.journal_dir / "journal.db")) as journal:
        query = "SELECT 1 FROM entries WHERE id = ? AND instr(record, CAST(? AS BLOB))"
        return journal.execute(query, [key["sha256"], f'"{state}"']).fetchone()


def forget_awaited_replicas(plane):
    for replica in plane.call("GET", "/v1/replicas")["items"]:
        if replica["awaited"]:
            plane.call("DELETE", f"/v1/replicas/{replica['id']}", force=True)


def everything(plane):
    lists = {
        name: plane.call("GET", f"/v1/{name}")["items"]
        for name in ("keys", "tenants", "plans", "projects", "tokens")
    }
    for item in lists["tenants"] + lists["plans"]:
        del item["created_at"]
    return {name: sorted(items, key=lambda item: item["id"]) for name, items in lists.items()}


def change_one_of_everything(project, keys):
    disabled, cut, fenced, shortened, rotated, enabled = keys
    project.update(disabled, disabled=True)
    project.update(cut, scopes=["read:a"], metadata={"plan": "free"})
    project.update(fenced, allowed_cidrs=["203.0.113.0/24"], name="Zoë")
    project.update(shortened, expires_at=4_000_000_000)
    project.call("POST", f"/v1/keys/{rotated['id']}/rotate", {"grace_seconds": 60})
    project.update(enabled, disabled=False, allowed_cidrs=[])
    project.call(
        "PATCH", "/v1/tenants/acme", project.feed | {"disabled": True, "stale_reads": "deny"}
    )
    project.call("PATCH", f"/v1/projects/{project.id}", {"key_prefix": "shop"})
    for scopes in (["*"], ["read:*"]):
        project.call("PUT", "/v1/plans/free", project.feed | {"scopes": scopes})
    quota = {"limit": 5, "period": "total"}
    project.call("PATCH", "/v1/tenants/initech", project.feed | {"plan": "free", "quota": quota})
    project.mint("globex")
    for _ in range(2):
        project.revoke_tenant("globex")
    Project(project.plane).mint()


def test_a_restore_loses_no_change_and_a_second_one_adds_nothing(project, backups):
    plane, keys = project.plane, [project.mint(scopes=["*"]) for _ in range(6)]
    project.update(keys[-1], disabled=True, allowed_cidrs=["::1"])
    backups.take()
    change_one_of_everything(project, keys)
    before, fed = everything(plane), project.node().walk()
    for _ in range(2):
        plane.kill()
        backups.restore()
        plane.start()
        assert everything(plane) == before
    again = project.node().walk()
    assert ({it: again.state_of({"sha256": it}) for it in again.keys}, again.tenants) == (
        {it: fed.state_of({"sha256": it}) for it in fed.keys},
        fed.tenants,
    )
    put_back = {(it["action"], it["target"]) for it in project.list("audit", actor="journal")}
    assert put_back >= {("key.restore", key["id"]) for key in keys} | {
        ("tenant.restore", "acme"),
        ("tenant.revoke", "globex"),
        ("project.restore", project.id),
    }


@pytest.mark.parametrize("while_it", ["is stopped", "runs"])
def test_tokens_that_were_rotated_after_the_backup_stay_rotated(project, backups, while_it):
    plane = project.plane
    backups.take()
    old = plane.call("GET", "/v1/tokens")["items"]
    admin, node = plane.client(plane.new_token("admin")["token"]), project.token("node")["token"]
    for token in old:
        assert admin.post(f"/v1/tokens/{token['id']}/revoke").is_success
    if while_it == "is stopped":
        plane.kill()
    backups.restore()
    if while_it == "is stopped":
        plane.start()
    assert [api.get("/v1/keys").status_code for api in (admin, plane.api)] == [200, 401]
    feeds = [Project(plane, project.id, it).node("n") for it in (node, plane.node_token)]
    assert [feed.get("snapshot").status_code for feed in feeds] == [200, 401]


@pytest.mark.parametrize("while_it", ["is stopped", "runs"])
def test_a_restore_revives_no_key_tenant_or_token(project, backups, while_it):
    plane = project.plane
    kept, old_key, old_by_epoch = project.mint(), project.mint(), project.mint("globex")
    old_token = project.token("manager")
    backups.take()
    new_key, new_by_epoch, new_tenants = map(project.mint, ("acme", "globex", "initech"))
    new_token, minted = project.token("manager"), project.mint()
    (imported,) = records(1)
    project.import_keys([imported])
    project.revoke_tenant("globex")
    project.revoke_tenant("initech")
    for key in (old_key, new_key):
        project.revoke(key)
    for token in (old_token, new_token):
        project.call("POST", f"/v1/tokens/{token['id']}/revoke")
    running = project.node("running").walk()

    if while_it == "is stopped":
        plane.kill()
    backups.restore()
    if while_it == "is stopped":
        plane.start()

    dead = [old_key, old_by_epoch, new_key, new_by_epoch, new_tenants]
    fresh = project.node().walk()
    assert [fresh.state_of(key) for key in dead] == ["revoked"] * 5
    assert [fresh.state_of(it) for it in (kept, minted, imported)] == ["active", "active", None]
    assert fresh.version > running.version
    assert running.get("delta", since=running.version).status_code == 410
    again = project.import_keys([{"key": key["key"], "tenant_id": "acme"} for key in dead])
    assert (again["imported"], again["revoked"]) == (0, 5)
    later = project.mint("initech")
    assert fresh.walk().state_of(later) == "active"
    for token in (old_token, new_token):
        assert plane.client(token["token"]).get("/v1/keys").status_code == 401
    assert project.list("audit", action="journal.apply")


def test_a_key_that_was_revoked_before_its_tenant_keeps_its_own_time(project, backups):
    key = project.mint()
    backups.take()
    project.revoke(key)
    project.revoke_tenant("acme")
    before = project.read(key)
    project.plane.kill()
    backups.restore()
    project.plane.start()
    assert project.read(key) == before


def test_a_restore_undoes_no_part_of_a_bulk_revocation(project, backups):
    old, new = records(BULK, name="old"), records(2, "globex")
    ids = project.import_keys(old)["ids"]
    backups.take()
    minted = project.mint(name="minted")
    ids += [*project.import_keys(new)["ids"], minted["id"]]
    project.call("POST", "/v1/keys/revoke", {"ids": ids})
    before = {key["id"]: key for key in project.list("keys")}
    project.plane.kill()
    backups.restore()
    project.plane.start()
    assert project.import_keys(new)["revoked"] == 2
    after = {key["id"]: key for key in project.list("keys", state="revoked")}
    assert after.keys() == before.keys()
    for key_id in (ids[0], minted["id"]):
        assert after[key_id] == before[key_id]


@pytest.mark.parametrize("count", [2, BULK])
def test_an_import_revives_no_key_of_a_tenant_that_was_revoked_just_before_a_restore(
    project, backups, count
):
    backups.take()
    project.import_keys(imported := records(count))
    project.revoke_tenant("acme")
    project.plane.kill()
    backups.restore()
    project.plane.start()
    again = project.import_keys(imported)
    assert (again["imported"], again["revoked"]) == (0, count)


@pytest.mark.parametrize("by", ["id", "plaintext"])
def test_a_key_that_a_restore_has_just_lost_can_be_revoked(project, backups, by):
    backups.take()
    key = project.mint()
    backups.restore()
    if by == "id":
        project.revoke(key)
    else:
        assert project.call("POST", "/v1/keys/revoke", {"keys": [key["key"]]})["unmatched"] == []
    assert project.read(key)["state"] == "revoked"


def test_without_its_journal_a_restore_does_revive_a_key(project, backups):
    key = project.mint()
    backups.take()
    project.revoke(key)
    project.plane.kill()
    backups.restore()
    shutil.rmtree(project.plane.journal_dir)
    project.plane.start()
    forget_awaited_replicas(project.plane)
    assert project.node().walk().state_of(key) == "active"


def test_a_restore_hides_no_node_from_a_receipt(project, backups):
    key = project.mint()
    returned = project.node("returned").walk()
    returned.post("sign-off")
    backups.take()
    returned.poll(generation=1)
    project.mint()
    project.node("joined").walk().ack()
    project.plane.kill()
    backups.restore()
    project.plane.start()
    receipt = project.revoke(key)
    assert (receipt["confirmed"], names(receipt["pending"])) == (False, ["joined", "returned"])


def test_a_lost_journal_is_rebuilt_from_the_database(project, backups):
    by_id, by_epoch = project.mint(), project.mint("globex")
    backups.take()
    project.revoke(by_id)
    project.revoke_tenant("globex")
    project.plane.kill()
    shutil.rmtree(project.plane.journal_dir)
    project.plane.start()
    backups.restore()
    node = project.node().walk()
    assert [node.state_of(key) for key in (by_id, by_epoch)] == ["revoked", "revoked"]


def test_a_database_built_again_from_nothing_gets_its_revocations_back(project, new_database):
    plane, key, canary = project.plane, project.mint(), project.token("canary")
    project.revoke(key)
    project.call("POST", f"/v1/tokens/{canary['id']}/revoke")
    plane.kill()
    plane.command[plane.command.index(plane.database)] = empty = new_database()
    given = flags(
        database=empty,
        journal_dir=plane.journal_dir,
        project_id=plane.project_id,
        admin_token=plane.admin_token,
        node_token=plane.node_token,
        canary_token=canary["token"],
    )
    done = run_authz("control", "init", *given)
    assert (done.returncode, "canary_token is revoked" in done.stderr) == (0, True)
    plane.start()
    assert project.node().walk().keys[hash_of(key["key"])]["state"] == "revoked"
    assert plane.client(canary["token"]).get("/v1/nodes").status_code == 401


@pytest.mark.parametrize("from_journal", [True, False])
def test_a_journal_grants_nothing_in_another_database_unless_asked_to_rebuild_it(
    project, new_database, from_journal
):
    plane = project.plane
    change_one_of_everything(project, [project.mint() for _ in range(6)])
    before = everything(plane)
    plane.kill()
    plane.command[plane.command.index(plane.database)] = empty = new_database()
    given = flags(
        database=empty,
        journal_dir=plane.journal_dir,
        project_id=plane.project_id,
        from_journal=from_journal,
    )
    made = json.loads(run_authz("control", "init", "--json", *given).stdout)
    plane.start()
    if from_journal:
        forget_awaited_replicas(plane)
        assert (made["admin_token"], everything(plane)) == (None, before)
    else:
        assert plane.api.get("/v1/keys").status_code == 401
        keys = plane.client(made["admin_token"]).get("/v1/keys").json()["items"]
        assert {key["state"] for key in keys} <= {"revoked"}
