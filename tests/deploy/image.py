"""The Dockerfile, built by buildah on a base from debootstrap, and run in a chroot."""

import json
import os
import shlex
from pathlib import Path

from tests.deploy.tools import ROOT, TOOLS, run, tool
from tests.support.processes import Process, missing_part

SYSTEM_CAS = "/etc/ssl/certs/ca-certificates.crt"


class Image:
    def __init__(self, directory):
        base = TOOLS / "base-image.tar"
        if os.geteuid() != 0 or not base.exists():
            missing_part("the image tests need root, and .ci/install-deploy-tools")
        self.directory = directory
        scratch = self._buildah("from", "scratch")
        self._buildah("add", scratch, base, "/")
        self._buildah("commit", "--rm", scratch, "localhost/base")
        self._buildah(
            "build",
            "--isolation=chroot",
            "--pull-never",
            "--build-arg=BASE_IMAGE=localhost/base",
            # pip trusts in the build what it trusts on this machine.
            f"--volume={SYSTEM_CAS}:{SYSTEM_CAS}:ro",
            "--tag=localhost/keyring-authz",
            ROOT,
        )
        inspected = json.loads(self._buildah("inspect", "--type=image", "localhost/keyring-authz"))
        self.config = inspected["OCIv1"]["config"]
        container = self._buildah("from", "--pull-never", "localhost/keyring-authz")
        self.root = Path(self._buildah("mount", container))

    def _buildah(self, *arguments):
        storage = [f"--root={self.directory / 'root'}", f"--runroot={self.directory / 'run'}"]
        return run(tool("buildah"), *storage, "--storage-driver=vfs", *arguments).strip()

    def container(self, log_path, command=None, args=None, env=None, user=None, mounts=()):
        """A process on a read-only root. `mounts` are (source, target, read_only)."""
        argv = (command or self.config["Entrypoint"]) + (
            args or ([] if command else self.config["Cmd"])
        )
        steps = [["mount", "--bind", self.root, self.root]]
        steps += [["mount", "--rbind", path, f"{self.root}{path}"] for path in ("/dev", "/proc")]
        for source, target, read_only in mounts:
            point = self.root / target.lstrip("/")
            point.parent.mkdir(parents=True, exist_ok=True)
            point.mkdir(exist_ok=True) if Path(source).is_dir() else point.touch()
            steps.append(["mount", "--bind", "-o", "ro" if read_only else "rw", source, point])
        steps.append(["mount", "-o", "remount,bind,ro", self.root])
        variables = [*self.config["Env"], *(f"{k}={v}" for k, v in (env or {}).items())]
        user = user or self.config["User"]
        enter = ["exec", "chroot", f"--userspec={user}", "--groups=", self.root]
        steps.append([*enter, "env", "-i", "-C", self.config["WorkingDir"], *variables, *argv])
        script = " && ".join(shlex.join(map(str, step)) for step in steps)
        # The mounts are private to the process, and end with it.
        return Process(["unshare", "--mount", "sh", "-c", script], log_path)


def uid_of(process):
    status = Path(f"/proc/{process.popen.pid}/status").read_text()
    return int(status.partition("\nUid:")[2].split()[0])
