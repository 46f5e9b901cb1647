"""Minting, changing, rotating and revoking keys, over HTTP."""

import time

import pytest

from authz.core.keys import env_of
from tests.control.helpers import Project, hash_of, records, unix

FIELDS = {
    "name": "Büro <b>",
    "external_id": "kong-17",
    "scopes": ["read:orders", "write:*"],
    "expires_at": "2999-01-01T00:00:00.000Z",
    "rate_limits": [{"limit": 100, "window_seconds": 60}],
    "allowed_cidrs": ["203.0.113.0/24", "2001:db8::/32"],
    "metadata": {"plan": "pro", "seats": [1, 2]},
}


def rotate(project, key, grace, headers=None):
    url = f"/v1/keys/{key['id']}/rotate"
    return project.api.post(url, json={"grace_seconds": grace}, headers=headers)


def test_a_minted_key_is_shown_once_and_its_record_reads_back(project):
    key = project.mint(**FIELDS)
    record = project.read(key)
    assert env_of(key["key"].encode()) == "live"
    assert record.items() >= FIELDS.items()
    assert record["sha256"] == hash_of(key["key"])
    assert key["key"].startswith(record["display_prefix"])
    assert key["key"] not in str(record)


def test_keys_take_their_projects_prefix_and_their_environment(project):
    project.call("PATCH", f"/v1/projects/{project.id}", {"key_prefix": "shop"})
    assert project.mint(env="test")["key"].startswith("shop_test_")


def test_an_update_changes_only_the_fields_it_names(project):
    key = project.mint(**FIELDS)
    changed = {"scopes": ["read:x"], "expires_at": None, "metadata": {}}
    assert project.update(key, **changed).items() >= (FIELDS | changed).items()


def test_disabling_a_key_can_be_undone(project):
    key, node = project.mint(), project.node()
    assert project.update(key, disabled=True)["state"] == "disabled"
    assert project.update(key, name="still off")["state"] == "disabled"
    assert node.walk().state_of(key) == "disabled"
    project.update(key, disabled=False)
    assert node.walk().state_of(key) == "active"


@pytest.mark.parametrize("killed_by", ["id", "tenant"])
def test_no_update_rotation_or_import_revives_a_revoked_key(project, killed_by):
    key = project.mint()
    project.revoke(key) if killed_by == "id" else project.revoke_tenant("acme")
    assert project.api.patch(f"/v1/keys/{key['id']}", json={"disabled": False}).status_code == 409
    assert rotate(project, key, 60).status_code == 409
    for tenant_id in ("acme", "another"):
        answer = project.import_keys([{"key": key["key"], "tenant_id": tenant_id}])
        assert (answer["imported"], answer["revoked"]) == (0, 1)
    assert project.read(key)["state"] == "revoked"
    assert project.node().walk().state_of(key) == "revoked"


def test_a_tenants_revocation_spares_later_keys_and_other_tenants(project):
    before, other = project.mint("acme"), project.mint("globex")
    project.revoke_tenant("acme")
    after = project.mint("acme")
    node = project.node().walk()
    assert [node.state_of(key) for key in (before, other, after)] == ["revoked", "active", "active"]


def test_revoking_a_mistyped_tenant_is_an_error(project):
    assert project.api.post("/v1/tenants/acne/revoke", json=project.feed).status_code == 404


def test_bulk_revocation_names_what_matched(project):
    ids = project.import_keys(records(1100))["ids"]
    project.revoke({"id": ids[1]})
    answer = project.call("POST", "/v1/keys/revoke", {"ids": ["key_none", *ids[1:]]})
    assert answer["unmatched"] == [0]
    assert [(m["index"], m["id"]) for m in answer["matched"]] == list(enumerate(ids))[1:]
    assert [m["id"] for m in answer["matched"] if m["already_revoked"]] == [ids[1]]
    assert project.node().page("count") == {"keys": 1}


def test_a_leaked_key_dies_in_every_project_that_has_it(plane, project):
    other = Project(plane)
    leaked = f"legacy {project.id}"
    for owner in (project, other):
        owner.import_keys([{"key": leaked, "tenant_id": "acme"}])
    response = project.api.post("/v1/keys/revoke", json={"keys": ["not a key", leaked]})
    assert {match["project_id"] for match in response.json()["matched"]} == {project.id, other.id}
    assert response.json()["unmatched"] == [0]
    assert leaked not in response.text
    assert [owner.node().page("count")["keys"] for owner in (project, other)] == [0, 0]


def test_rotation_copies_the_record_and_ends_the_old_key_after_the_grace(project):
    old = project.mint(**FIELDS)
    before = time.time()
    new = rotate(project, old, 3600).json()
    assert new.items() >= FIELDS.items()
    record = project.read(old)
    assert (record["state"], record["rotated_to"]) == ("active", new["id"])
    assert before + 3599 < unix(record["expires_at"]) <= time.time() + 3600
    assert new["id"] in rotate(project, old, 3600).json()["detail"]


def test_rotation_never_lengthens_a_keys_life(project):
    old = project.mint(expires_at=time.time() + 600)
    rotate(project, old, 86_400)
    assert project.read(old)["expires_at"] == old["expires_at"]


def test_a_retried_mint_revokes_the_key_that_was_never_seen(project):
    first, second = (project.mint(headers={"Idempotency-Key": "order-1"}) for _ in range(2))
    assert [project.read(key)["state"] for key in (first, second)] == ["revoked", "active"]


def test_an_idempotency_key_does_not_touch_a_different_request_or_a_key_in_use(project):
    headers = {"Idempotency-Key": "order-1"}
    key = project.mint(headers=headers)
    assert project.try_mint("globex", headers=headers).status_code == 422
    project.node().post("usage", {"key_ids": [key["id"]], "since": 0})
    assert project.try_mint(headers=headers).status_code == 409
    assert project.read(key)["state"] == "active"


@pytest.mark.parametrize("grace", [0, 60])
def test_a_retried_rotation_leaves_one_successor(project, grace):
    old, headers = project.mint(**FIELDS), {"Idempotency-Key": "turn-1"}
    first, second = (rotate(project, old, grace, headers).json() for _ in range(2))
    states = [project.read(key)["state"] for key in (old, first, second)]
    assert states == ["active" if grace else "revoked", "revoked", "active"]
    assert second["expires_at"] == FIELDS["expires_at"]
    assert project.read(old)["rotated_to"] == second["id"]


def test_a_retried_rotation_does_not_outlive_its_tenants_revocation(project):
    old, headers = project.mint(), {"Idempotency-Key": "turn-1"}
    rotate(project, old, 60, headers)
    project.revoke_tenant("acme")
    assert rotate(project, old, 60, headers).status_code == 409


def test_the_audit_trail_says_who_changed_what(project):
    manager = project.token("manager", name="billing")
    key = project.mint(api=project.plane.client(manager["token"]))
    project.update(key, scopes=["read:x"])
    project.revoke(key)
    revoked, updated, created = project.list("audit", target=key["id"])
    assert (created["action"], created["actor"]) == ("key.create", manager["id"])
    assert created["actor_name"] == "billing"
    assert (updated["action"], updated["details"]) == ("key.update", {"scopes": ["read:x"]})
    assert (revoked["action"], revoked["actor_name"]) == ("key.revoke", "init")
