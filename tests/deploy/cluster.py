"""A real API server and its controllers on loopback. With no kubelet, pods stay Pending."""

import json
import secrets
import subprocess

import trustme

from tests.deploy.tools import tool
from tests.support.processes import Process, free_port

CONTROLLERS = "statefulset,deployment,replicaset,serviceaccount,disruption"


class Cluster:
    def __init__(self, directory):
        self.directory = directory
        self.kubeconfig = directory / "kubeconfig"
        self.processes = []

    def start(self):
        port, etcd, peer = free_port(), *(f"http://127.0.0.1:{free_port()}" for _ in range(2))
        certificate, key, tokens = self._write_credentials(port)
        self._run(
            "etcd",
            f"--data-dir={self.directory / 'etcd'}",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            "--unsafe-no-fsync",
        )
        self._run(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={port}",
            "--permit-address-sharing",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-account-issuer=https://127.0.0.1",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",
        ).wait_until(lambda: self.attempt("get", "--raw=/readyz").returncode == 0, "it is ready")
        self._run(
            "kube-controller-manager",
            f"--kubeconfig={self.kubeconfig}",
            f"--controllers={CONTROLLERS}",
            "--leader-elect=false",
            "--secure-port=0",
        )

    def stop(self):
        for process in reversed(self.processes):
            process.kill()

    def attempt(self, *arguments, **options):
        command = [tool("kubectl"), f"--kubeconfig={self.kubeconfig}"]
        command += [f"--cache-dir={self.directory / 'cache'}", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)

    def kubectl(self, *arguments, **options):
        result = self.attempt(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def objects(self, kind):
        items = json.loads(self.kubectl("get", kind, "--namespace=authz", "--output=json"))["items"]
        return {item["metadata"]["name"]: item for item in items}

    def _run(self, name, *arguments):
        self.processes.append(Process([tool(name), *arguments], self.directory / f"{name}.log"))
        return self.processes[-1].start()

    def _write_credentials(self, port):
        ca, certificate, key, tokens = (
            self.directory / name for name in ("ca.crt", "tls.crt", "tls.key", "tokens.csv")
        )
        authority, token = trustme.CA(), secrets.token_hex()
        issued = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(ca)
        issued.cert_chain_pems[0].write_to_path(certificate)
        issued.private_key_pem.write_to_path(key)
        tokens.write_text(f"{token},admin,admin,system:masters\n")
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(ca)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.kubeconfig.write_text(json.dumps(config))
        return certificate, key, tokens
