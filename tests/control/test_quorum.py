"""A primary and two standbys, with `ANY 1`."""

import shutil
from contextlib import ExitStack

import pytest

from tests.control.helpers import Project, in_background
from tests.control.test_restore import forget_awaited_replicas
from tests.support.control import ControlPlane
from tests.support.postgres import Postgres, url_of
from tests.support.processes import wait_for

QUORUM = "ANY 1 (east, west)"


@pytest.fixture
def cluster():
    with ExitStack() as stack:
        primary = stack.enter_context(Postgres())
        # The server's default must not matter.
        primary.configure("synchronous_commit", "off")
        east, west = (stack.enter_context(Postgres(primary, name)) for name in ("east", "west"))
        primary.wait_for_standbys(2)
        primary.configure("synchronous_standby_names", QUORUM)
        yield primary, east, west


def start(cluster, directory, quorum_timeout):
    url = url_of(*cluster)
    return ControlPlane(directory, url, require_quorum=True, quorum_timeout=quorum_timeout)


def test_without_standbys_neither_a_revocation_nor_its_retry_is_acknowledged(cluster, tmp_path):
    primary, east, west = cluster
    with start(cluster, tmp_path, "1s") as plane:
        project = Project.first(plane)
        key, token = project.mint(), project.token("manager")
        project.mint("globex")
        east.stop()
        west.stop()
        requests = [
            (f"/v1/keys/{key['id']}/revoke", None),
            ("/v1/keys/revoke", {"ids": [key["id"]]}),
            ("/v1/tenants/globex/revoke", project.feed),
            (f"/v1/tokens/{token['id']}/revoke", None),
        ]
        for url, body in requests * 2:
            response = plane.api.post(url, json=body)
            assert (response.status_code, response.json()["reason"]) == (503, "no_quorum")
        # Nodes are still served, and they get the revocation.
        node = project.node("new").walk()
        node.ack()
        assert node.state_of(key) == "revoked"
        assert plane.api.get("/readyz").status_code == 200
        # As a cluster's manager may do while no standby is up.
        primary.configure("synchronous_standby_names", "")
        plane.kill()
        assert plane.start().api.get("/readyz").status_code == 200
        primary.configure("synchronous_standby_names", QUORUM)
        west.start()
        primary.wait_for_standbys(1)
        for url, body in requests:
            assert plane.call("POST", url, body)["durability"] == "quorum"


def test_a_wait_that_someone_else_cancels_is_not_an_acknowledgement(cluster, tmp_path):
    primary, east, west = cluster
    with start(cluster, tmp_path, "50s") as plane:
        key = plane.mint()
        east.stop()
        west.stop()
        revoking = in_background(plane.api.post, f"/v1/keys/{key['id']}/revoke")
        waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
        pid = wait_for(lambda: primary.sql(waiting))
        Project.first(plane).node("joins-meanwhile").walk().ack()
        primary.sql(f"SELECT pg_cancel_backend({pid})")
        assert revoking.result().json()["reason"] == "no_quorum"


def test_every_acknowledged_revocation_survives_a_promotion(cluster, tmp_path):
    primary, east, west = cluster
    with start(cluster, tmp_path, "30s") as plane:
        project = Project.first(plane)
        keys = [project.mint() for _ in range(10)]
        receipts = [project.revoke(key) for key in keys[:5]]
        east.stop()
        receipts += [project.revoke(key) for key in keys[5:]]
        assert {receipt["durability"] for receipt in receipts} == {"quorum"}
        primary.kill()
        # The standby alone must have them.
        plane.kill()
        shutil.rmtree(plane.journal_dir)
        east.start()
        received = "SELECT pg_last_wal_receive_lsn() - '0/0'"
        assert max((east, west), key=lambda server: int(server.sql(received) or 0)) is west
        west.promote()
        plane.start()
        forget_awaited_replicas(plane)
        node = project.node().walk()
        assert [node.state_of(key) for key in keys] == ["revoked"] * 10
        assert node.version >= receipts[-1]["version"]


def test_a_running_replica_follows_a_failover_and_reapplies_what_it_lost(cluster, tmp_path):
    primary, east, west = cluster
    with start(cluster, tmp_path, "1s") as plane:
        project = Project.first(plane)
        east.stop()
        key = project.mint()
        west.stop()
        assert plane.api.post(f"/v1/keys/{key['id']}/revoke").status_code == 503
        primary.kill()
        west.start()
        # A standby is not a place to read the feed from.
        assert project.node().get("count").status_code == 503
        assert [plane.api.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        assert "standby" in plane.api.get("/readyz").json()["detail"]
        west.promote()
        assert project.node().walk().state_of(key) == "revoked"


def test_require_quorum_acknowledges_nothing_on_a_lone_server(postgres, tmp_path):
    with ControlPlane(tmp_path, postgres.new_database(), require_quorum=True) as plane:
        response = Project.first(plane).try_mint()
        assert response.status_code == 503
        assert "synchronous_standby_names" in response.json()["detail"]
        readiness = plane.api.get("/readyz")
        assert readiness.status_code == 503
        assert "replicated_storage" in readiness.json()["detail"]
        plane.kill()
        plane.command.append("--replicated-storage")
        assert plane.start().api.get("/readyz").status_code == 200
        assert plane.revoke(plane.mint()["id"])["durability"] == "quorum"
