"""What the node is measured beside, and the Envoy that drives it."""

import hashlib
import json
import socket
import sys

from authz.demo.envoy import envoy_command
from bench import datasets
from bench.rig import CLIENT_CORE, ROOT, SERVER_CORE
from tests.support.processes import Process, free_port

_TYPES = "type.googleapis.com/envoy.extensions."

_POLICY = """package authz

allow if {
    record := data.keys[crypto.sha256(input.key)]
    record.state == "active"
    input.scope in record.scopes
}
"""

_WRK_SCRIPT = """
local requests, sent = {}, 0
function init()
  for key in io.lines("%s") do
    local body = '{"key":"' .. key .. '","scope":"%s"}'
    requests[#requests + 1] = wrk.format("POST", nil, nil, body)
  end
end
function request()
  sent = sent + 1
  return requests[sent %% #requests + 1]
end
"""


def _serve(rig, command, port, core, **options):
    process = rig.start(Process(command, rig.path("peer.log"), **options), core)
    process.url, process.grpc_port = f"http://127.0.0.1:{port}", port

    def accepts():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    process.wait_until(accepts, "listening")
    return process


def empty_grpc_server(rig, *options):
    port = free_port()
    command = [sys.executable, "-m", "bench.empty_server", port, *options]
    return _serve(rig, command, port, SERVER_CORE, cwd=ROOT)


def opa(rig, count):
    """Its v0 API answers 404 unless the policy allows, so wrk's count of errors confirms allows."""
    directory, port = rig.path("opa"), free_port()
    directory.mkdir()
    keys = [datasets.key(number) for number in range(count)]
    record = {"state": "active", "scopes": [datasets.SCOPE]}
    records = {
        hashlib.sha256(key.encode()).hexdigest(): record
        | {"id": f"key_{number:016}", "tenant_id": datasets.record(number)["tenant_id"]}
        for number, key in enumerate(keys)
    }
    (directory / "data.json").write_text(json.dumps({"keys": records}))
    (directory / "policy.rego").write_text(_POLICY)
    options = ["--addr", f"127.0.0.1:{port}", "--skip-version-check", "--log-level", "error"]
    server = _serve(rig, ["opa", "run", "--server", *options, directory], port, SERVER_CORE)
    key_file, server.script = rig.path("keys"), rig.path("opa.lua")
    key_file.write_text("\n".join(keys))
    server.script.write_text(_WRK_SCRIPT % (key_file, datasets.SCOPE))
    server.url += "/v0/data/authz/allow"
    return server


def gateway_to(rig, server, timeout="5s"):
    """An Envoy on the clients' core that asks `server`, and answers 200 itself."""
    ext_authz = _filter(
        "ext_authz",
        "v3.ExtAuthz",
        status_on_error={"code": 503},
        grpc_service={"envoy_grpc": {"cluster_name": "authz"}, "timeout": timeout},
    )
    protocol = {
        "@type": _TYPES + "upstreams.http.v3.HttpProtocolOptions",
        "explicit_http_config": {"http2_protocol_options": {}},
    }
    endpoint = {"endpoint": {"address": _address(server.grpc_port)}}
    cluster = {
        "name": "authz",
        "load_assignment": {"cluster_name": "authz", "endpoints": [{"lb_endpoints": [endpoint]}]},
        "typed_extension_protocol_options": {
            "envoy.extensions.upstreams.http.v3.HttpProtocolOptions": protocol
        },
    }
    return _envoy(rig, CLIENT_CORE, [ext_authz], [cluster])


def envoy_alone(rig):
    return _envoy(rig, SERVER_CORE, [], [])


def envoy_with_api_keys(rig, count):
    credentials = [{"key": datasets.key(n), "client": f"key_{n:016}"} for n in range(count)]
    sources = [{"header": "x-api-key"}]
    check = _filter("api_key_auth", "v3.ApiKeyAuth", credentials=credentials, key_sources=sources)
    return _envoy(rig, SERVER_CORE, [check], [])


def _envoy(rig, core, filters, clusters):
    key_header = {"append": {"header": {"key": "x-api-key", "value": "%QUERY_PARAM(k)%"}}}
    mutation = _filter(
        "header_mutation", "v3.HeaderMutation", mutations={"request_mutations": [key_header]}
    )
    per_route = {
        "@type": _TYPES + "filters.http.ext_authz.v3.ExtAuthzPerRoute",
        "check_settings": {"context_extensions": {"scopes": datasets.SCOPE}},
    }
    route = {
        "match": {"prefix": "/"},
        "direct_response": {"status": 200},
        "typed_per_filter_config": {"ext_authz": per_route},
    }
    manager = {
        "@type": _TYPES + "filters.network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": "bench",
        "http2_protocol_options": {"max_concurrent_streams": 20_000},
        "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": [route]}]},
        "http_filters": [mutation, *filters, _filter("router", "v3.Router")],
    }
    port, path = free_port(), rig.path("envoy.json")
    chain = {"filters": [{"name": "http", "typed_config": manager}]}
    listener = {"address": _address(port), "filter_chains": [chain]}
    path.write_text(
        json.dumps({"static_resources": {"listeners": [listener], "clusters": clusters}})
    )
    return _serve(rig, envoy_command(path), port, core)


def _filter(name, message, **config):
    return {
        "name": name,
        "typed_config": {"@type": f"{_TYPES}filters.http.{name}.{message}"} | config,
    }


def _address(port):
    return {"socket_address": {"address": "127.0.0.1", "port_value": port}}
