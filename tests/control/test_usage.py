"""Usage is exact, or else says that it is not complete."""

import shutil
from datetime import UTC, datetime

import httpx
import pytest

from authz.api.errors import Invalid
from authz.control.db import tables, usage_tables
from authz.control.fleet import roster
from authz.control.fleet.members import Members
from authz.control.log.writing import feed_write
from authz.control.usage import ledgers, upkeep
from authz.node.limits import outbox, reporter
from tests.control.counting_fleet import ADMIN
from tests.support.stepped_node import SteppedNode

HOUR, DAY = 3600, 86_400


@pytest.fixture
def key(fleet):
    return fleet.feed.mint()


def totals(fleet, **wanted):
    """Up to a moment that every running node has since reported on."""
    until = fleet.storage.clock()
    fleet.run(6)
    page = fleet.usage(**{"from": until - 20 * DAY, "to": until} | wanted)
    return page.items[0].allowed, page.complete


def go_down(fleet, fault="down"):
    fleet.fault, fleet.feed.tamper = fault, fault and (lambda *_: httpx.Response(503))


def test_allowed_denied_and_cost_are_counted_and_shadow_and_canary_are_not(fleet, key):
    canary = fleet.feed.mint("authz-canary", scopes=["authz:canary"])
    fleet.add(2).send(key, 3)
    fleet.send(key, 2, cost="5"), fleet.send(key, 1, cost="0"), fleet.send(key, 4, scopes="admin")
    assert (
        fleet.admitted(key, 2, shadow="true")
        == fleet.admitted(canary, 2, scopes="authz:canary")
        == 2
    )
    fleet.send(key, 2, public="true"), fleet.send("unknown", 2), fleet.run(1)
    assert [it.as_json() for it in fleet.usage().items] == [{"allowed": 6, "denied": 4, "cost": 13}]


@pytest.mark.parametrize("fault", ["down", "answer lost"])
@pytest.mark.parametrize("restarts", [0, 2])
def test_nothing_is_lost_or_counted_twice_through_an_outage(
    fleet, key, monkeypatch, fault, restarts
):
    for module in (outbox, reporter):
        monkeypatch.setattr(module, "MAX_REPORT_ROWS", 2)
    keys = [key, *fleet.feed.mint_many(4)]
    fleet.add().send(key, 10)
    go_down(fleet, fault)
    for number, other in enumerate(keys):
        fleet.send(other, 20)
        if number < restarts:
            fleet.restart(fleet.nodes[0], clean=True)
    assert totals(fleet)[1] is False
    go_down(fleet, None)
    assert totals(fleet) == (110, True)


@pytest.mark.parametrize("original", ["runs on", "has stopped"])
def test_a_copy_of_a_volume_neither_repeats_nor_displaces_its_counts(fleet, key, original):
    (node,) = fleet.add().nodes
    go_down(fleet)
    fleet.send(key, 80), fleet.run(1)
    if original == "has stopped":
        fleet.stop(fleet.nodes.pop())
        node.close()
    shutil.copytree(fleet.directory / "node-0", fleet.directory / "copy")
    if original == "runs on":
        fleet.send(key, 20), fleet.run(1)
    go_down(fleet, None)
    copy = SteppedNode(fleet.feed, fleet.directory / "copy", fleet.clock, node_id="node-0")
    fleet.nodes.append(copy), fleet.join(copy)
    for _ in range(4):
        copy.exchange()
    assert totals(fleet)[0] == (100 if original == "runs on" else 80)


def test_a_clean_stop_leaves_usage_exact_and_complete(fleet, key):
    fleet.add(2).send(key, 9)
    fleet.restart(fleet.nodes[0], clean=True)
    fleet.send(key, 4)
    while fleet.nodes:
        fleet.stop(node := fleet.nodes.pop())
        node.close()
    assert totals(fleet) == (13, True)


@pytest.mark.parametrize("fault", [None, "down"])
def test_after_kill_9_it_is_short_by_under_a_second_and_says_so(fleet, key, fault):
    fleet.add().run(1)
    go_down(fleet, fault)
    fleet.send(key, 99)
    fleet.restart(fleet.nodes[0], clean=False)
    go_down(fleet, None)
    allowed, complete = totals(fleet)
    assert (99 - 40 <= allowed < 99, complete) == (True, False)
    fleet.advance(HOUR)
    assert totals(fleet, **{"from": fleet.storage.clock() // HOUR * HOUR})[1] is True


@pytest.mark.parametrize(("error", "admitted"), [(-2 * HOUR, 0), (40 * DAY, 5)])
def test_counts_under_a_wrong_clock_are_kept_but_not_called_complete(fleet, key, error, admitted):
    began = fleet.storage.clock()
    (node,) = fleet.add(max_policy_age="off", staleness_ceiling="off").nodes
    fleet.send(key, 3), fleet.advance(2 * HOUR), fleet.sync().run(1)
    go_down(fleet)
    fleet.stop(node)
    fleet.clock.reboot()
    fleet.clock.wall += error
    assert fleet.admitted(key, 5, to=[node.restart()]) == admitted
    fleet.run(1)
    go_down(fleet, None)
    assert totals(fleet, **{"from": began}) == (3 + admitted, False)
    fleet.advance(HOUR)
    assert totals(fleet, **{"from": fleet.storage.clock() // HOUR * HOUR}) == (0, True)


def test_a_gap_that_a_wrong_clock_stretched_into_the_future_ends(fleet, key, control):
    fleet.add().send(key, 3)
    with ledgers.ledger_write(control, fleet.ledger_feed) as write:
        write.note_gap(write.now, write.now + 40 * DAY)
    upkeep.tidy(control, 7 * DAY)
    assert totals(fleet) == (3, False)
    fleet.advance(HOUR)
    assert totals(fleet, **{"from": control.clock() // HOUR * HOUR}) == (0, True)


def test_a_node_that_never_comes_back_leaves_a_gap_for_good(fleet, key, control):
    began = control.clock()
    fleet.add().send(key, 50)
    fleet.nodes.pop().close()
    assert totals(fleet)[1] is False
    with roster.roster_write(control, fleet.ledger_feed) as write:
        (member,) = write.load(roster.ALL).members.values()
        write.roster.save(member, max_policy_age=60)
    members = Members(control)
    for _ in range(5):
        members.age()
        upkeep.tidy(control, 7 * DAY)
        fleet.advance(0.6 * DAY)
    with control.db.read() as connection:
        assert roster.select_members(connection, fleet.ledger_feed, roster.ALL) == []
    assert totals(fleet, **{"from": began})[1] is False
    assert totals(fleet, **{"from": began + DAY})[1] is True


def test_usage_that_goes_back_to_a_backup_says_that_it_is_incomplete(fleet, key, control):
    def contents(connection):
        return {
            it: connection.execute(it.select()).mappings().all()
            for it in usage_tables.schema.tables.values()
        }

    fleet.add().send(key, 10), fleet.run(1)
    with control.usage_db.read() as connection:
        backup = contents(connection)
    fleet.send(key, 10)
    fleet.stop(node := fleet.nodes.pop())
    node.close()
    ledgers.journal_progress(control)
    with control.usage_db.write() as transaction:
        for table, rows in backup.items():
            transaction.connection.execute(table.delete())
            if rows:
                transaction.connection.execute(table.insert(), rows)
    control.usage_seen.clear()  # as in a replica that starts afterwards
    ledgers.journal_progress(control)
    assert totals(fleet) == totals(fleet.add()) == (10, False)


def break_the_outbox(node):
    """Until the directory that this returns is removed."""
    own = node.parts.exchange.reporter._outbox
    own._file.execute("PRAGMA query_only = ON")
    own._path.unlink(), own._path.mkdir()
    return own._path


def test_a_full_disk_keeps_counts_in_memory(fleet, key):
    (node,) = fleet.add().nodes
    go_down(fleet)
    fleet.send(key, 10), fleet.run(1)
    break_the_outbox(node)
    fleet.send(key, 10), fleet.run(1)
    go_down(fleet, None)
    assert (totals(fleet), node.status["problems"]["outbox"]["cause"]) == ((20, True), "unusable")


@pytest.mark.parametrize("cleanly", [False, True])
def test_counts_go_back_to_a_disk_that_has_room_again(fleet, key, cleanly):
    (node,) = fleet.add().nodes
    go_down(fleet)
    obstacle = break_the_outbox(node)
    fleet.send(key, 10), fleet.run(1)
    obstacle.rmdir()
    fleet.send(key, 10), fleet.run(1)
    problems = list(node.status["problems"])
    fleet.restart(node, clean=cleanly)
    go_down(fleet, None)
    assert (totals(fleet), "outbox" in problems) == ((20, cleanly), False)


@pytest.fixture
def january(fleet):
    """Two keys of acme and one of globex, used once at each of five times."""
    keys = [fleet.feed.mint(tenant) for tenant in ("acme", "acme", "globex")]
    year = datetime.fromtimestamp(fleet.storage.clock(), UTC).year + 1
    times = [(1, 30, 5), (1, 31, 22), (1, 31, 23), (2, 1, 0), (2, 1, 1)]
    fleet.add()
    for month, day, hour in times:
        fleet.advance(
            datetime(year, month, day, hour, 30, tzinfo=UTC).timestamp() - fleet.storage.clock()
        )
        for key in keys:
            fleet.sync().send(key, 1)
        fleet.run(1)
    return {"from": f"{year}-01", "to": f"{year}-03-01"}


def rows(fleet, **wanted):
    found, cursor = [], {}
    while cursor is not None:
        page = fleet.usage(**wanted, **cursor, limit=2)
        found += [
            tuple(
                str(it)[5:13] if name == "start" else it
                for name, it in item.as_json().items()
                if name not in ("denied", "cost")
            )
            for item in page.items
        ]
        cursor = page.next_cursor and {"cursor": page.next_cursor}
    return found


def test_usage_is_grouped_filtered_and_paged_and_is_the_same_once_rolled_up(
    fleet, january, control
):
    assert rows(fleet, **january, group_by="hour", key_id="key_000003") == [
        ("01-30T05", 1),
        ("01-31T22", 1),
        ("01-31T23", 1),
        ("02-01T00", 1),
        ("02-01T01", 1),
    ]
    for _ in range(2):
        assert rows(fleet, **january, group_by="tenant,month") == [
            ("acme", "01-01T00", 6),
            ("acme", "02-01T00", 4),
            ("globex", "01-01T00", 3),
            ("globex", "02-01T00", 2),
        ]
        assert rows(fleet, **january, group_by="day", tenant_id="acme") == [
            ("01-30T00", 2),
            ("01-31T00", 4),
            ("02-01T00", 4),
        ]
        assert rows(fleet, **january, group_by="key") == [
            ("acme", "key_000001", 5),
            ("acme", "key_000002", 5),
            ("globex", "key_000003", 5),
        ]
        assert rows(fleet, **january | {"to": january["from"] + "-31"}) == [(3,)]
        fleet.advance(9 * DAY)
        upkeep.tidy(control, 7 * DAY)
    assert len(control.usage_db.rows(usage_tables.usage.select())) == 9
    with pytest.raises(Invalid, match="hours are kept from"):
        fleet.usage(**january, group_by="hour")


@pytest.mark.parametrize(
    "wanted",
    [
        {"group_by": "day,month"},
        {"group_by": "plan"},
        {"from": "2030-01", "to": "2029-01"},
        {"from": "1980-01"},
        {"to": "soon"},
    ],
)
def test_a_question_that_makes_no_sense_is_refused(fleet, wanted):
    with pytest.raises(Invalid):
        fleet.usage(**wanted)


def test_recording_takes_no_lock_that_a_revocation_or_a_receipt_needs(fleet, key, control):
    fleet.add()
    with feed_write(control, fleet.ledger_feed, ADMIN) as write:
        for table in (tables.fleets, tables.keys, tables.nodes):
            write.connection.execute(table.select().with_for_update())
        fleet.send(key, 3)
        assert totals(fleet) == (3, True)
