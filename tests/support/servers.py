"""A real sshd and a real one-node Slurm cluster, on loopback, with throwaway keys."""

import contextlib
import getpass
import os
import platform
import shlex
import socket
import subprocess
from pathlib import Path

from support.programs import eventually, lacking, need, run


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def _serving(*command, **settings):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), **quiet, **settings) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextlib.contextmanager
def sshd(folder, python_folder):
    """Yield the environment in which `ssh box*` reaches a chatty box with that python3.

    `refusing`, `password` and `stranger` fail as they say. Each login has its own machine lock.
    """
    daemon, client, port = need("sshd"), need("ssh"), free_port()
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    for name in ("host", "user", "other"):
        assert (
            run(need("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / name).status
            == 0
        )
    (folder / "known").write_text(f"box {(folder / 'host.pub').read_text()}")
    (folder / "banner").write_text("Authorised users only\n")
    (folder / "login").write_text(
        'echo "Welcome back"; printf "no newline"; echo "you have mail" >&2\n'
        f"export PATH={shlex.quote(str(python_folder))}:/usr/bin:/bin HOME=/proc/none TMPDIR={folder}/tmp\n"
        f'export VERSUS_LOCK={folder}/lock-$$\ncd /\nexec sh -c "$SSH_ORIGINAL_COMMAND"\n'
    )
    (folder / "tmp").mkdir()
    (folder / "sshd").write_text(
        f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"StrictModes no\nPidFile none\nUsePAM no\nMaxStartups 100\nBanner {folder}/banner\n"
        f"ForceCommand sh {folder}/login\nSetEnv HOME={folder}\n"
    )
    (folder / "ssh_config").write_text(
        f"Host refusing\n Port {free_port()}\nHost stranger\n HostKeyAlias stranger\n"
        f"Host password\n IdentityFile {folder}/other\nHost * !password\n IdentityFile {folder}/user\n"
        f"Host *\n HostName 127.0.0.1\n Port {port}\n HostKeyAlias box\n IdentitiesOnly yes\n"
        f" UserKnownHostsFile {folder}/known\n"
    )
    (folder / "bin").mkdir()
    (folder / "bin/ssh").write_text(
        f'#!/bin/sh\necho $$ > {folder}/client\nexec {client} -F {folder}/ssh_config "$@"\n'
    )
    (folder / "bin/ssh").chmod(0o755)
    with _serving(daemon, "-D", "-f", folder / "sshd"):
        eventually(lambda: _listens(port))
        yield {"PATH": f"{folder / 'bin'}:{os.environ['PATH']}"}


@contextlib.contextmanager
def slurm(folder):
    """Yield the environment in which `srun` reaches the cluster."""
    munged, controller, node = map(need, ("munged", "slurmctld", "slurmd"))
    if os.geteuid() != 0:
        lacking("root, to run slurmd")
    if not socket.gethostbyname(platform.node()).startswith("127."):
        lacking("a host name that resolves to loopback, for Slurm listens on that address")
    name, ports = platform.node().split(".")[0], [free_port() for _ in range(2)]
    (folder / "key").write_bytes(os.urandom(128))
    (folder / "key").chmod(0o600)
    (folder / "slurm.conf").write_text(
        f"ClusterName=test\nSlurmctldHost={name}(127.0.0.1)\nSlurmctldPort={ports[0]}\nSlurmdPort={ports[1]}\n"
        f"SlurmUser={getpass.getuser()}\nAuthInfo=socket={folder}/munge\nStateSaveLocation={folder}\n"
        f"SlurmdSpoolDir={folder}\nSlurmctldPidFile={folder}/c.pid\nSlurmdPidFile={folder}/d.pid\n"
        "ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nJobAcctGatherType=jobacct_gather/none\n"
        "CommunicationParameters=NoCtldInAddrAny,NoInAddrAny\n"
        "MpiDefault=none\nSelectType=select/linear\nReturnToService=2\nSlurmdParameters=config_overrides\n"
        f"NodeName={name} NodeAddr=127.0.0.1 CPUs=1\nPartitionName=all Nodes=ALL Default=YES State=UP\n"
    )
    env = {"SLURM_CONF": str(folder / "slurm.conf")}
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("pid", "seed", "log")]
    with contextlib.ExitStack() as stack:
        stack.enter_context(
            _serving(
                munged, "-F", "-f", f"--key-file={folder}/key", f"--socket={folder}/munge", *files
            )
        )
        eventually((folder / "munge").exists)
        for daemon in (controller, node):
            stack.enter_context(_serving(daemon, "-D", env={**os.environ, **env}))
        eventually(lambda: "idle" in run(need("sinfo"), "-h", env=env).out)
        yield env
