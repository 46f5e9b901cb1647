"""The programs that .ci/install-deploy-tools provides, and the manifests as rendered."""

import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import yaml

from tests.support.processes import missing_part

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
TOOLS = ROOT / ".tools"
OVERLAYS = ["trial", "production"]


def tool(name):
    path = os.pathsep.join([str(TOOLS / "kubernetes/bin"), os.environ["PATH"]])
    return shutil.which(name, path=path) or missing_part(
        f"{name} is missing: run .ci/install-deploy-tools"
    )


def run(*command, timeout=600, **options):
    """The standard output of a command that must succeed."""
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=timeout, **options
    )
    assert result.returncode == 0, f"{command}\n{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
    return result.stdout


@cache
def render(directory):
    """A kustomization's objects, by kind and name."""
    objects = yaml.safe_load_all(run(tool("kubectl"), "kustomize", DEPLOY / directory))
    return {(item["kind"], item["metadata"]["name"]): item for item in objects}


def render_overlay(overlay):
    return render(f"k8s/overlays/{overlay}")


def rule_file():
    return render("monitoring")["PrometheusRule", "authz"]["spec"]


def alert_rules():
    return {rule["alert"]: rule for group in rule_file()["groups"] for rule in group["rules"]}


def dashboard_expressions():
    dashboard = json.loads(
        render("monitoring")["ConfigMap", "authz-dashboard"]["data"]["authz.json"]
    )
    return [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
