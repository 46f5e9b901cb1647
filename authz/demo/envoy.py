"""Runs the shipped Envoy config on loopback. Only its addresses are changed."""

import shutil
from collections.abc import Sequence
from importlib import import_module, resources
from pathlib import Path
from typing import Any

import httpx
import yaml

from authz.runtime.errors import UserError

LOOPBACK = "127.0.0.1"

Config = dict[str, Any]


def find_envoy() -> str:
    if on_path := shutil.which("envoy"):
        return on_path
    try:
        return str(import_module("envoy").get_envoy_path())
    except ImportError:
        raise UserError(
            "Envoy was not found. Put `envoy` on PATH, or install the demo extra, which brings "
            "one: run `pip install '.[demo]'` in a clone"
        ) from None


def shipped_config() -> Config:
    config: Config = yaml.safe_load(
        resources.files("authz.demo").joinpath("envoy.yaml").read_bytes()
    )
    return config


def move_to_loopback(
    config: Config, *, port: int, admin_port: int, node_ports: Sequence[int], upstream_port: int
) -> None:
    config["admin"]["address"] = _address(admin_port)
    listeners = {"ingress": port, "probes": 0}
    for listener in config["static_resources"]["listeners"]:
        listener["address"] = _address(listeners[listener["name"]])
    clusters = {"authz": node_ports, "upstream": [upstream_port], "envoy_admin": [admin_port]}
    for cluster in config["static_resources"]["clusters"]:
        endpoints = [{"endpoint": {"address": _address(p)}} for p in clusters[cluster["name"]]]
        cluster["load_assignment"]["endpoints"] = [{"lb_endpoints": endpoints}]


def envoy_command(config_path: Path) -> list[str]:
    return [
        find_envoy(),
        *("--config-path", str(config_path)),
        # Hot restart would tie this Envoy to any other on the machine.
        "--disable-hot-restart",
        *("--concurrency", "1"),
        *("--log-level", "warn"),
        *("--file-flush-interval-msec", "50"),
    ]


def is_ready(admin: httpx.Client) -> bool:
    try:
        return admin.get("/ready").is_success
    except httpx.TransportError:
        return False


def healthy_nodes(admin: httpx.Client) -> int:
    name = "cluster.authz.membership_healthy"
    stats = admin.get("/stats", params={"filter": f"^{name}$", "format": "json"}).json()
    return int(stats["stats"][0]["value"])


def _address(port: int) -> Config:
    return {"socket_address": {"address": LOOPBACK, "port_value": port}}
