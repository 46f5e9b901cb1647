import math

import pytest

from authz.node.settings import NodeSettings
from authz.runtime.errors import SettingsError
from authz.runtime.settings import MAX_CONFIG_BYTES, SettingsSource
from tests.support.processes import run_authz

CONFIG = "project_id: prj_1\ntenant_ids: [007, no]\nstaleness_ceiling: off\npoll_interval: 250ms\n"


@pytest.fixture
def load(tmp_path):
    def load(content=CONFIG, **flags):
        path = tmp_path / "node.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return SettingsSource(NodeSettings, flags, path).load()

    return load


def test_a_flag_beats_a_variable_which_beats_the_file(load, monkeypatch):
    assert load().poll_interval == 0.25
    monkeypatch.setenv("AUTHZ_POLL_INTERVAL", "2s")
    assert load().poll_interval == 2
    assert load(poll_interval="3s").poll_interval == 3


def test_the_defaults_are_safe(load):
    settings = load("project_id: p")
    assert settings.on_unavailable == "stale-then-closed"
    assert settings.ages == (60, 120, 86_400)
    assert (settings.grpc_listen, settings.metrics_listen) == (
        ("127.0.0.1", 9001),
        ("127.0.0.1", 9002),
    )


@pytest.mark.parametrize(
    "content",
    [
        CONFIG,
        CONFIG.replace("\n", "\r\n").encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        "---\n# node\n\n" + CONFIG.replace("off", "OFF").replace("[007, no]", "007, no") + "\n\n",
        CONFIG.replace("off", "false").replace("[007, no]", "\n- '007'\n- no"),
    ],
)
def test_a_file_as_people_save_it_gives_the_same_settings(load, content):
    settings = load(content)
    assert (settings.tenant_ids, settings.staleness_ceiling) == (("007", "no"), math.inf)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pol_interval: 5s", "unknown setting 'pol_interval' .did you mean poll_interval"),
        ("poll_interval: 5", "poll_interval: expected a duration with a unit"),
        ("poll_interval: -5s", "poll_interval: a duration is from"),
        ("poll_interval: 2m", "must be below max_staleness"),
        ("max_staleness: off", "max_staleness: expected a duration"),
        ("staleness_ceiling: 10s", "cannot be below max_staleness"),
        ("on_unavailable: open", "on_unavailable: Input should be"),
        ("unavailable_status: 200", "unavailable_status"),
        ("unavailable_status: [503]", "unavailable_status"),
        ("grpc_listen: nowhere", "grpc_listen: expected host:port"),
        ("control_url: http://control:8700", "set allow_plaintext"),
        ("control_url: control:8700", "control_url: expected a URL"),
        ("key_sources: form:key", "key_sources.0: a key source is"),
        ("key_id_header: x-api-key", "none is a key source"),
        ("tenant_ids: [a/b]", "tenant_ids.0: an id is"),
        ("routes:", "routes: expected a list"),
        ("routes: [{path: orders}]", "routes.0.path: a path starts with /"),
        ("tls_cert_file: a.pem", "go together"),
        ("project_id: again", "line 2: project_id is given twice"),
        ("routes: " + "[" * 5000, "nested too deeply"),
        ("#" * MAX_CONFIG_BYTES, "larger than the limit"),
        ("routes: &a [*a]", "aliases"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_setting_is_named(load, line, message):
    with pytest.raises(SettingsError, match=message):
        load(f"project_id: p\n{line}\n")


@pytest.mark.parametrize("line", ["deny_hashes: [SECRET]", "node_token: [SECRET]", "a: 'SECRET"])
def test_an_error_never_repeats_a_value(load, line):
    with pytest.raises(SettingsError) as failure:
        load(f"project_id: p\n{line}\n")
    assert "SECRET" not in str(failure.value)


def test_an_unknown_variable_stops_start_up_unless_kubernetes_injected_it(load, monkeypatch):
    for name in ("SERVICE_HOST", "NODE_SERVICE_PORT_GRPC", "PORT", "CONTROL_PORT_8700_TCP_ADDR"):
        monkeypatch.setenv(f"AUTHZ_{name}", "tcp://127.0.0.1:8700")
    assert load().project_id == "prj_1"
    monkeypatch.setenv("AUTHZ_PORT", "9001")
    with pytest.raises(SettingsError, match="AUTHZ_PORT: unknown setting"):
        load()


def test_config_check_uses_the_production_loader_and_touches_nothing(tmp_path):
    config, cache = tmp_path / "node.yaml", tmp_path / "cache"
    config.write_text(f"{CONFIG}cache_dir: {cache}\nroutes:\n- {{path: /a, public: true}}\n")
    command = ["config", "check", "--config", config]
    # AUTHZ_TOKEN belongs to another command, so it is no mistake.
    done = run_authz(*command, env={"AUTHZ_NODE_TOKEN": "t", "AUTHZ_TOKEN": "t"})
    assert (done.returncode, cache.exists()) == (0, False)
    assert "2 tenants\nroutes: 1\n" in done.stdout
    done = run_authz(*command, "--node-token-file", tmp_path / "absent")
    assert done.returncode == 2
    assert "node_token_file: cannot read" in done.stderr
