"""Hosts that are as separate as real ones, each with an sshd, and the software that a site without internet has."""

import shutil
import subprocess
import sys
import sysconfig
import zipfile
from contextlib import suppress
from importlib.metadata import distribution
from pathlib import Path

import psutil
from harness import COMMAND, wait_for

ROOT = Path(__file__).parents[3]
HOME, SHARED, PYTHON = "/home/shardjoin", "/mnt/shared", "/mnt/python/bin/python3"
FROM_A_WHEEL = "typer"  # the one dependency that the site's Python lacks

# The arguments are the host's name, its folder of /etc files, and pairs of a folder and the place where it is to be.
_BOOT = """set -e
hostname "$1"; etc=$2; shift 2
mount -t tmpfs none /run; mkdir -m 755 /run/sshd; cp -r "$etc" /run/etc
for name in passwd shadow hosts nsswitch.conf; do mount --bind /run/etc/$name /etc/$name; done
places=()
while (($#)); do mkdir /run/${#places[@]}; mount --rbind "$1" /run/${#places[@]}; places+=("$2"); shift 2; done
for place in /tmp /var/tmp /dev/shm /home /mnt; do mount -t tmpfs none $place; done
for n in "${!places[@]}"; do mkdir -p "${places[n]}"; mount --rbind /run/$n "${places[n]}"; done
cd /; exec "$(command -v sshd)" -D -e -f /run/etc/sshd_config
"""
_SSHD = f"""HostKey /run/etc/key
AuthorizedKeysFile {HOME}/.ssh/authorized_keys
PasswordAuthentication no
KbdInteractiveAuthentication no
StrictModes no
PidFile none
"""


def make_key(path):
    """Returns the public one."""
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


def _link_dependencies(packages, but=None):
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "shardjoin" not in entry.name and entry.name.partition("-")[0] != but:
            (packages / entry.name).symlink_to(entry)


class SshHost:
    """It has its own name, home, temporary folders and process table. Its first process is sshd."""

    def __init__(self, host, site):
        self.host, self.ip, self.home, self._site = host, host.ip, host.home, site
        self._etc, name = host.home.with_name(f"etc-{host.ip}"), f"host-{host.ip.rpartition('.')[2]}"
        self._name, self._init = name, None
        for folder in (self._etc, self.home / ".ssh"):
            folder.mkdir(parents=True)
        # The user has root's id, since the tests' Python may lie where no other can read it.
        files = {
            "passwd": f"shardjoin:x:0:0::{HOME}:/bin/bash\nsshd:x:101:65534::/run/sshd:/usr/sbin/nologin\n",
            "shadow": "shardjoin:*:20000:0:99999:7:::\n",
            "hosts": f"127.0.0.1 localhost\n127.0.1.1 {name}\n",
            "nsswitch.conf": "passwd: files\ngroup: files\nshadow: files\nhosts: files\n",
            "sshd_config": _SSHD,
        }
        for file, text in files.items():
            (self._etc / file).write_text(text)
        self.new_host_key()

    def new_host_key(self):
        (self._etc / "key").unlink(missing_ok=True)
        make_key(self._etc / "key")

    def boot(self):
        kept = [(path, path) for path in (sys.base_prefix, sys.prefix, ROOT)]
        mounts = [(self.home, HOME), (self._site.shared, SHARED), (self._site.python, "/mnt/python"), *kept]
        apart = ["unshare", "--mount", "--uts", "--ipc", "--pid", "--fork", "--mount-proc", "--kill-child"]
        boot = ["bash", "-c", _BOOT, "boot", self._name, self._etc, *(path for pair in mounts for path in pair)]
        log = self._etc.with_name(f"sshd-{self.ip}.log")
        with log.open("w") as output:
            command = ["ip", "netns", "exec", self.host.namespace, *apart, *boot]
            self._outer = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        wait_for(lambda: "Server listening" in log.read_text() or self._outer.poll() is not None)
        assert self._outer.poll() is None, log.read_text()
        [self._init] = psutil.Process(self._outer.pid).children()
        return self

    def power_off(self):
        self.host.kill()
        self._outer.wait()

    def run(self, *command, env=None, **options):
        """As the user, in the home folder."""
        inside = ["nsenter", "--target", self._init.pid, "--mount", "--uts", "--ipc", "--net", "--pid"]
        words = [*inside, "env", "--chdir", HOME, *command]
        environment = {"HOME": HOME, "PATH": "/usr/sbin:/usr/bin:/bin", "TZ": "UTC"} | (env or {})
        options = {"input": ""} | options
        return subprocess.run(
            list(map(str, words)), capture_output=True, text=True, timeout=900, env=environment, **options
        )

    def __call__(self, *arguments, **options):
        """Runs the tests' own shardjoin."""
        return self.run(COMMAND, *arguments, **options)

    def make_environment(self, name):
        """One that already has every dependency, and the command `ray`."""
        self.run(PYTHON, "-m", "venv", "--without-pip", name, check=True)
        [packages] = (self.home / name).glob("lib/python*/site-packages")
        _link_dependencies(packages)
        for program, module in (("pip", "pip"), ("ray", "ray.scripts.scripts")):
            (self.home / name / "bin" / program).write_text(f'#!/bin/sh\nexec ~/{name}/bin/python -m {module} "$@"\n')
            (self.home / name / "bin" / program).chmod(0o755)

    def processes(self):
        """The command line of each by its id outside, less sshd and what holds the namespaces."""
        found = {}
        for pid in set(self.host.pids()) - {self._outer.pid}:
            with suppress(psutil.NoSuchProcess):
                process = psutil.Process(pid)
                if not process.name().startswith("sshd") and process.status() != psutil.STATUS_ZOMBIE:
                    found[pid] = " ".join(process.cmdline())
        return found


class Site:
    """A laptop that may log in to each machine, a shared folder, and a Python with nearly all dependencies."""

    def __init__(self, network, folder):
        self._network, self._folder = network, folder
        self.shared, self.python = folder / "shared", folder / "python"
        self.shared.mkdir()
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.python], check=True)
        [packages] = self.python.glob("lib/python*/site-packages")
        _link_dependencies(packages, but=FROM_A_WHEEL)
        self.laptop = SshHost(network.add_host(), self).boot()
        self._key = make_key(self.laptop.home / ".ssh/id_ed25519")
        self.wheels = self.laptop.home / "dist"

    def add_machine(self):
        machine = SshHost(self._network.add_host(), self)
        (machine.home / ".ssh/authorized_keys").write_text(self._key)
        return machine.boot()

    def build_wheel(self, additions=None):
        """Of this checkout, with lines added to some files. Returns a folder on the laptop that has its code."""
        source = self._folder / "source"
        shutil.rmtree(source, ignore_errors=True)
        for name in ("api", "cli", "cluster", "connectors", "plan", "shards"):
            shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "setup.py", "README.md"):
            shutil.copy(ROOT / name, source)
        for name, text in (additions or {}).items():
            (source / name).write_text((source / name).read_text() + text)
        build = [sys.executable, "-m", "uv", "build", "--quiet", "--wheel", "--out-dir", self.wheels, source]
        subprocess.run(build, check=True)
        [wheel] = self.wheels.glob("shardjoin-*.whl")
        shutil.rmtree(self.laptop.home / "code", ignore_errors=True)
        shutil.unpack_archive(wheel, self.laptop.home / "code", "zip")
        return f"{HOME}/code"

    def add_missing_wheel(self):
        installed = distribution(FROM_A_WHEEL)
        with zipfile.ZipFile(self.wheels / f"{FROM_A_WHEEL}-{installed.version}-py3-none-any.whl", "w") as wheel:
            for file in installed.files:
                if file.parts[0].startswith(FROM_A_WHEEL) and file.suffix != ".pyc":
                    wheel.write(file.locate(), file)
