"""The administration commands, against a real control plane."""

import json

import pytest

from authz.core.keys import mint_key
from tests.control.helpers import Project, in_background, records
from tests.support.control import ControlPlane
from tests.support.processes import free_port, run_authz


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as shared:
        yield shared


@pytest.fixture
def authz(plane, project):
    """Runs a command as the project's manager, who need not name the project."""
    manager = plane.cli_env | {"AUTHZ_TOKEN": project.token("manager")["token"]}

    def run(*arguments, status=0, env=manager, input=""):
        done = run_authz(*arguments, env=env, input=input)
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return json.loads(done.stdout) if "--json" in arguments else done.stdout + done.stderr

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
    authz("nodes", "forget", "frozen")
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
    assert len(node.poll(max_changes=5000)) == len(ids)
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
