import re
import shutil

from tests.console.helpers import Operator
from tests.control.helpers import Project
from tests.support.control import ControlPlane
from tests.support.processes import wait_for


def revoke(operator, key):
    return operator.fill_in(f"keys/{key['id']}/revoke")


def acknowledge(node):
    node.poll()
    node.ack()


def test_a_receipt_fills_in_node_by_node(project, operator):
    key = project.mint()
    first, second = project.node("first").walk(), project.node("second").walk()
    page = revoke(operator, key)
    assert "Not confirmed: 0 of 2" in page.text
    acknowledge(first)
    page = operator.open(page.url)
    assert "Not confirmed: 1 of 2" in page.text
    assert "first Acknowledged" in page.text and "second Pending" in page.text
    assert page.find("div", **{"data-refresh": page.url})
    assert not project.revoke(key)["confirmed"]
    acknowledge(second)
    page = operator.open(page.url)
    assert "Confirmed by 2 of 2" in page.text
    assert "data-refresh" not in page.html


def test_with_no_nodes_a_receipt_claims_no_confirmation(project, operator):
    page = revoke(operator, project.mint())
    assert "Stored, but no node is known" in page.text
    assert "Confirmed" not in page.text


def test_a_stale_node_keeps_a_receipt_unconfirmed_until_it_is_forgotten(project, operator):
    key = project.mint()
    project.node("lost", staleness_ceiling=0.1, max_policy_age=3600).walk()
    wait_for(lambda: project.list("nodes")[0]["state"] == "stale", "a stale node")
    receipt = revoke(operator, key)
    assert "Not confirmed: 0 of 1" in receipt.text and "lost Stale" in receipt.text
    question = operator.open(operator.open("fleet").links("forget")[0])
    assert "No nodes" in operator.submit(question, "forget").text
    assert "no node is known" in operator.open(receipt.url).text


def test_an_edited_address_shows_no_receipt(project, operator):
    key, alive = project.mint(), project.mint()
    url = revoke(operator, key).url
    for edited in (
        url.replace(key["id"], alive["id"]),
        re.sub("%2C[0-9]{16}", "%2C1", url),
        url.replace("/live/", "/test/"),
        url.partition("&")[0],
    ):
        assert operator.open(edited).status == 404


def test_a_change_that_a_restore_lost_is_not_confirmed(tmp_path):
    with ControlPlane(tmp_path / "plane") as plane:
        project, operator = Project.first(plane), Operator(plane)
        operator.sign_in(plane.admin_token)
        key = project.mint()
        plane.terminate()
        shutil.copy(plane.database_path, tmp_path / "backup")
        plane.start()
        url = operator.submit(operator.open(f"keys/{key['id']}"), "disable").url
        plane.terminate()
        shutil.copy(tmp_path / "backup", plane.database_path)
        plane.start()
        project.node("edge").walk().ack()
        assert project.read(key)["state"] == "active"
        page = operator.open(url)
        assert page.status == 410
        assert "has lost this change" in page.text


def test_the_fleet_page_says_who_is_behind(project, operator):
    quick, slow = project.node("quick").walk(), project.node("slow").walk()
    slow.ack()
    project.mint()
    acknowledge(quick)
    text = operator.open("fleet").text
    assert "quick Live Up to date" in text
    assert re.search(r"slow Live [0-9.]+ m?s behind", text)
