"""The administration commands, against a real control plane."""

import gc
import json
import shlex

import httpx
import pytest

from authz.api.accounts import LIST_PROJECTS
from authz.api.client import ApiClient
from authz.api.fleet import Receipt
from authz.api.paging import IdPaging
from authz.cli.main import main
from authz.cli.receipts import print_receipt
from authz.core.keys import mint_key
from authz.runtime.control_link import ApiSettings
from tests.control.helpers import Project, in_background, records
from tests.support.control import ControlPlane
from tests.support.processes import free_port, wait_for


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as shared:
        yield shared


@pytest.fixture
def authz(plane, project, monkeypatch, capsys, tmp_path):
    """Runs a command in this process as the project's manager, who need not name the project."""
    manager = plane.cli_env | {"AUTHZ_TOKEN": project.token("manager")["token"]}

    def run(*arguments, status=0, env=manager, input=""):
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr("sys.argv", ["authz", *map(str, arguments)])
        (tmp_path / "stdin").write_bytes(input.encode())
        with (tmp_path / "stdin").open() as stdin, pytest.raises(SystemExit) as ended:
            monkeypatch.setattr("sys.stdin", stdin)
            main()
        out, err = capsys.readouterr()
        assert ended.value.code == status, out + err
        return json.loads(out) if "--json" in arguments else out + err

    return run


def test_a_key_goes_from_create_to_revoke(authz):
    options = "--scope read:a,read:b --rate-limit 100/1m --allowed-cidr 10.0.0.0/8 --expires 90d"
    key = authz("keys", "create", "--tenant", "acme", *options.split(), "--json")
    assert (key["scopes"], key["allowed_cidrs"]) == (["read:a", "read:b"], ["10.0.0.0/8"])
    assert key["rate_limits"] == [{"limit": 100, "window_seconds": 60}]
    assert key["expires_at"]
    options = "--expires never --rate-limit none --allowed-cidr any --json"
    updated = authz("keys", "update", key["id"], *options.split())
    assert (updated["expires_at"], updated["rate_limits"], updated["allowed_cidrs"]) == (
        None,
        [],
        [],
    )
    assert authz("keys", "disable", key["id"], "--json")["state"] == "disabled"
    new = authz("keys", "rotate", key["id"], "--grace", "0s", "--json")
    assert "No node is known" in authz("keys", "revoke", new["id"])
    assert [item["state"] for item in authz("keys", "list", "--json")] == ["revoked"] * 2


def test_a_revocation_shows_who_acknowledged(authz, project):
    key = project.mint()
    following = in_background(project.node("edge-1").walk().follow_until_revoked, key)
    output = authz("keys", "revoke", key["id"], "--timeout", "50s")
    following.result()
    assert output.splitlines()[2].split()[:4] == ["edge-1", "one", "acked", "after"]
    assert "Confirmed by 1 of 1 nodes" in output


def test_an_unconfirmed_revocation_fails_until_the_node_is_forgotten(authz, project):
    key = project.mint()
    project.node("frozen", staleness_ceiling=120).walk()
    output = authz("keys", "revoke", key["id"], "--timeout", "0s", status=3)
    assert "frozen" in output
    assert "NOT CONFIRMED" in output
    assert not authz("tenants", "revoke", "acme", "--timeout", "0s", "--json", status=3)[
        "confirmed"
    ]
    assert "frozen" in authz("nodes")
    look_again = shlex.split(output.partition("To look again: authz ")[2])
    assert "NOT CONFIRMED" in authz(*look_again, "--timeout", "0s", status=3)
    assert "Stop it first" in authz("nodes", "forget", "frozen", status=1)
    authz("nodes", "forget", "frozen", "--force")
    output = authz(*look_again)
    assert key["id"] in output
    assert "Confirmed by 0 of 1 nodes" in output and "frozen was forgotten by tok_" in output
    assert authz("keys", "revoke", key["id"], "--json")["confirmed"]


def test_an_unknown_id_fails_and_the_rest_are_revoked(authz, project):
    key = project.mint()
    assert "Not found: key_typo" in authz("keys", "revoke", "key_typo", key["id"], status=1)
    assert project.read(key)["state"] == "revoked"


def test_more_ids_than_fit_a_request_get_one_receipt(authz, project):
    ids = [key_id for n in (10_000, 5) for key_id in project.import_keys(records(n))["ids"]]
    node = project.node("n").walk(5000)
    arguments = ["keys", "revoke", "--ids-from", "-", "--timeout", "0s", "--json"]
    receipt = authz(*arguments, input="\r\n".join(ids), status=3)
    assert [match["id"] for match in receipt["matched"]] == ids
    assert {change["key"]["id"] for change in node.poll(max_changes=5000)} == set(ids)
    assert receipt["version"] == node.version


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_leaked_file_loses_its_keys_of_any_shape(authz, project, tmp_path, encoding):
    shapes = ["first-line", "dGhpcyBpcw+/a2V5==", "sk.live.12345678", "two words", "0123456789abc"]
    project.import_keys([{"key": key, "tenant_id": "old"} for key in [*shapes, "not-leaked-key"]])
    minted, unknown = project.mint()["key"], mint_key("kr", "live")
    text = (
        f"{shapes[0]}\r\nexport API_KEY={shapes[1]}\r\nThe key is {shapes[2]}.\r\n"
        f'{{"a": "x", "key": "{shapes[3]}"}}\r\nGET /orders?page=2&key={shapes[4]}&x=1 HTTP/1.1\r\n'
        f"Bearer%20{minted}and {unknown}\r\n"
    )
    (tmp_path / "leak").write_bytes(text.encode(encoding))
    receipt = authz("keys", "revoke", "--leaked", tmp_path / "leak", "--json", status=1)
    assert [match["line"] for match in receipt["matched"]] == [1, 2, 3, 4, 5, 6]
    assert receipt["unmatched"] == [unknown[:12]]
    assert project.node().page("count") == {"keys": 1}


def test_a_leak_without_a_known_key_is_not_a_success(authz):
    assert "nothing was revoked" in authz("keys", "revoke", "--leaked", "-", input="hi", status=1)


def test_a_key_given_for_an_id_is_not_sent_or_shown(authz, project):
    key = project.mint()["key"]
    output = authz("keys", "revoke", key, status=2)
    assert "--leaked" in output
    assert key not in output


def test_names_stay_text_in_a_terminal(authz, project):
    key = project.mint(name="[red]x[/] \u202e", metadata={"a": "\x1b[2J\x9b"})
    output = authz("keys", "list") + authz("keys", "show", key["id"]) + authz("audit")
    assert "[red]x[/] \\u202e" in output
    assert output.replace("\n", "").isprintable()


def test_tenants_are_configured_and_a_mistyped_one_is_not_disabled(authz):
    authz("tenants", "update", "acme", "--stale-reads", "deny", "--rate-limit", "5/s")
    authz("tenants", "disable", "acme")
    assert "no such tenant" in authz("tenants", "disable", "acne", status=1)
    (tenant,) = authz("tenants", "list", "--json")
    assert (tenant["disabled"], tenant["stale_reads"]) == (True, "deny")
    assert tenant["rate_limits"] == [{"limit": 5, "window_seconds": 1}]


def test_an_admin_makes_projects_and_tokens(authz, plane):
    admin = {"env": plane.cli_env}
    made = authz("projects", "create", "shop", "--revoke-unused-after", "90d", "--json", **admin)
    assert (made["id"], made["revoke_unused_after_seconds"]) == ("shop", 90 * 86_400)
    assert "--project-id" in authz("tokens", "create", "--role", "node", status=1, **admin)
    token = authz("tokens", "create", "--role", "node", "--project-id", "shop", "--json", **admin)
    node = Project(plane, "shop", token["token"]).node()
    assert node.get("count").status_code == 200
    authz("tokens", "revoke", token["id"], **admin)
    assert node.get("count").status_code == 401


def test_an_outage_and_a_bad_token_are_told_apart(authz, plane):
    down = plane.cli_env | {"AUTHZ_CONTROL_URL": f"http://127.0.0.1:{free_port()}"}
    assert "cannot reach" in authz("keys", "list", env=down, status=1)
    assert "HTTP 401" in authz("keys", "list", env=plane.cli_env | {"AUTHZ_TOKEN": "x"}, status=1)


def test_a_tenant_is_revoked_in_both_environments_under_one_exit_status(authz, project):
    project.mint(), project.mint(env="test")
    node = Project(project.plane, project.id, project.token("node", env="test")["token"])
    node.node("frozen", env="test").walk()
    output = authz("tenants", "revoke", "acme", "--timeout", "100ms", status=3)
    assert "every live key of acme" in output and "every test key of acme" in output
    assert [key["state"] for key in project.list("keys")] == ["revoked"] * 2
    whole = authz("tenants", "revoke", "acme", "--no-wait", "--json")
    assert [(it["env"], it["confirmed"]) for it in whole["receipts"]] == [
        ("live", True),
        ("test", False),
    ]
    assert (whole["confirmed"], whole["pending"][0]["node_id"]) == (False, "frozen")


def test_revoking_a_tenant_in_one_environment_says_what_is_left(authz, project):
    project.mint(), project.mint(env="test"), project.mint("tester", env="test")
    assert "acme still has test keys" in authz("tenants", "revoke", "acme", "--env", "live")
    assert "every test key of tester" in authz("tenants", "revoke", "tester")
    assert "no such tenant" in authz("tenants", "revoke", "acne", status=1)
    assert [key["state"] for key in project.list("keys")] == ["revoked", "active", "revoked"]


def test_silent_nodes_are_forgotten_together_and_live_ones_stay(authz, project):
    for name, instance in (("a", "one"), ("a", "two"), ("b", "one")):
        project.node(name, instance_id=instance, staleness_ceiling=0.1, max_policy_age=3600).walk()
    wait_for(lambda: {node["state"] for node in project.list("nodes")} == {"stale"})
    project.node("live").walk()
    assert len(authz("nodes", "forget", "a", "--silent", "--json")) == 2
    assert authz("nodes", "forget", "--silent") == "Forgot b (instance one).\n"
    assert "none was forgotten" in authz("nodes", "forget", "--silent")
    assert "--silent" in authz("nodes", "forget", status=2)
    assert [node["node_id"] for node in authz("nodes", "--json")] == ["live"]


def test_a_live_replica_is_listed_and_forgotten_only_by_force(authz, plane):
    (replica,) = authz("replicas", "--json", env=plane.cli_env)
    assert replica["id"] in authz("replicas", "list", env=plane.cli_env)
    forget = "replicas", "forget", replica["id"]
    assert "Stop it first" in authz(*forget, env=plane.cli_env, status=1)
    assert "Forgot" in authz(*forget, "--force", env=plane.cli_env)


def test_a_receipt_that_awaits_a_journal_says_so_even_with_no_node(capsys):
    replica = {"id": "jnl_1", "name": "host:/journal", "last_seen_at": 0}
    nodes = {"acked": [], "pending": [], "stale": [], "forgotten": []}
    receipt = Receipt(
        version=7, durability="local", confirmed=False, awaited_journals=[replica], **nodes
    )
    print_receipt(receipt, [("shop", "live")])
    output = capsys.readouterr().out
    assert "NOT CONFIRMED" in output and "authz replicas forget jnl_1" in output
    assert "authz receipts show 7 --project-id shop --env live --wait" in output


def test_a_list_follows_its_cursor_with_its_filters(authz, project):
    project.import_keys(records(1001) + records(1, "other"))
    listed = authz(
        "keys", "list", "--tenant", "acme", "--unused-for", "0s", "--limit", "0", "--json"
    )
    assert len({key["id"] for key in listed}) == 1001


def test_a_byte_that_is_not_text_is_refused_and_not_replaced(authz, project):
    options = "--tenant", "acme", "--metadata", '{"\udc80": 1}'
    assert "not Unicode" in authz("keys", "create", *options, status=1)
    assert project.list("keys") == []


def test_a_plan_is_set_changed_in_part_used_and_deleted(authz):
    assert "There is no plan yet" in authz("plans", "list")
    options = "--scope read:* --rate-limit 10/1s --quota 1000/month@31"
    authz("plans", "set", "free", *options.split())
    plan = authz("plans", "set", "free", "--metadata", '{"cents": 0}', "--json")
    assert (plan["scopes"], plan["metadata"]) == (["read:*"], {"cents": 0})
    assert plan["quota"] == {"limit": 1000, "period": "month", "anchor_day": 31}
    assert "1000/month@31  10/1s" in authz("plans", "list")

    options = "--plan free --name Acme --max-keys 1 --json"
    tenant = authz("tenants", "update", "acme", *options.split())
    assert (tenant["name"], tenant["effective_quota"]) == ("Acme", plan["quota"])
    key = authz("keys", "create", "--tenant", "acme", "--quota", "5/total", "--json")
    assert (key["quota"]["limit"], key["quota_used"], key["quota_resets_at"]) == (5, 0, None)
    assert "max_keys" in authz("keys", "create", "--tenant", "acme", status=1)
    assert "1000/month@31" in authz("tenants", "list", "--plan", "free")
    assert "in use, as by acme" in authz("plans", "delete", "free", status=1)
    tenant = authz("tenants", "update", "acme", "--plan", "none", "--max-keys", "none", "--json")
    assert (tenant["plan"], tenant["max_keys"], tenant["effective_quota"]) == (None, None, None)
    assert "Deleted" in authz("plans", "delete", "free")


@pytest.mark.parametrize("quota", ["1000", "1000/week", "5/day@3", "-1/day"])
def test_a_bad_quota_is_refused_with_the_forms_that_work(authz, quota):
    assert "--quota: expected such as" in authz("plans", "set", "a", f"--quota={quota}", status=2)


def test_usage_is_a_table_json_or_csv_and_reads_every_page(authz, project, monkeypatch):
    monkeypatch.setattr("authz.cli.commands.usage.MAX_PAGE", 2)
    assert "No request was counted" in authz("usage")
    keys = [project.mint(tenant_id) for tenant_id in ("007", "acme", "acme")]
    project.node("a").report(*keys, allowed=4, denied=1)
    assert "acme    8        2       8" in authz("usage")
    report = authz("usage", "--group-by", "key", "--json")
    assert {item["key_id"] for item in report["items"]} == {key["id"] for key in keys}
    assert authz("usage", "--group-by", "none", "--json")["items"][0]["allowed"] == 12
    assert authz("usage", "--csv").splitlines()[:3] == [
        "tenant_id,allowed,denied,cost",
        "'007,4,1,4",  # or a spreadsheet would bill tenant 7
        "acme,8,2,8",
    ]
    assert "may be short" in authz("usage", "--from", "2999-01", "--to", "2999-02", status=3)


def test_a_project_in_the_environment_blocks_no_token_and_a_flag_that_cannot_fit_is_refused(
    authz, plane, project
):
    env = plane.cli_env | {"AUTHZ_PROJECT_ID": project.id, "AUTHZ_ENV": "test"}

    def create(options, **expected):
        return authz("tokens", "create", "--role", *options.split(), env=env, **expected)

    assert create("admin --json")["project_id"] is create("reader --json")["env"] is None
    assert "covers every project" in create(f"admin --project-id {project.id}", status=1)
    made = create("tenant --tenant acme --scope a,b --expires 1h --json")
    assert (made["env"], made["tenant_id"], made["scopes"]) == ("test", "acme", ["a", "b"])
    assert made["expires_at"] > made["created_at"]


def test_keys_and_the_audit_trail_are_filtered_by_time_and_events_are_resumed(authz, project):
    key = authz(
        "keys", "create", "--tenant", "acme", "--expires", "3d", "--on-behalf-of", "Zoë", "--json"
    )
    assert key["id"] in authz("audit", "--actor", "Zoë")
    first = authz("events", "--json")
    new = authz("keys", "rotate", key["id"], "--grace", "1h", "--expires", "never", "--json")
    listed = authz("keys", "list", "--expires-before", "7d", "--never-used", "--json")
    assert [it["id"] for it in listed] == [key["id"]]
    assert "key.rotate" in authz("audit", "--from", "1h")
    assert "No entry" in authz("audit", "--to", "1h")
    assert "There are more" in authz("events", "--limit", "1")
    later = authz("events", "--cursor", first["resume_cursor"], "--type", "key.created")
    assert (new["id"] in later, first["items"][0]["id"] in later) == (True, False)


def test_a_webhook_is_added_changed_listed_and_deleted(authz, plane):
    def webhooks(*arguments, **expected):
        return authz("webhooks", *arguments, env=plane.cli_env, **expected)

    made = webhooks("create", plane.url, "--type", "quota.warning,quota.exceeded", "--json")
    assert made["types"] == ["quota.exceeded", "quota.warning"]
    assert webhooks("update", made["id"], "--type", "all", "--json")["types"] is None
    assert made["secret"] not in webhooks("list") + webhooks("show", made["id"])
    webhooks("delete", made["id"])
    assert "no such webhook" in webhooks("deliveries", made["id"], status=1)


def test_the_client_leaves_no_answer_for_the_collector(plane):
    """A bulk command collects so seldom that it would hold every page of an export."""

    def responses():
        return sum(type(it) is httpx.Response for it in gc.get_objects())

    with ApiClient(ApiSettings(control_url=plane.url, token=plane.admin_token)) as api:
        gc.disable()
        try:
            before = responses()
            assert api.call(LIST_PROJECTS, IdPaging()).items
            assert responses() <= before
        finally:
            gc.enable()
