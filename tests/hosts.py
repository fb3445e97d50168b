"""Two hosts on one machine: network namespaces of our own, joined by a veth pair."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest

from launch import mpirun

ADDRESSES = ("10.77.0.1", "10.77.0.2")
LINK = "link0"


def ip(*arguments):
    return subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True).stdout


class Hosts:
    def __init__(self, folder):
        self.names = [f"vmc-{os.getpid()}-{side}" for side in "ab"]
        self._agent = folder / "agent"
        # It stands in for ssh: options, a host, and a command for that host's shell.
        self._agent.write_text(
            '#!/bin/bash\nwhile [[ $1 == -* ]]; do shift; done\ncase "$1" in\n'
            + "".join(f"{a}) name={n};;\n" for a, n in zip(ADDRESSES, self.names, strict=True))
            + "*) exit 255;;\nesac\nshift\n"
            + 'exec ip netns exec "$name" unshare --uts sh -c "hostname $name; $*"\n'
        )
        self._agent.chmod(0o755)
        self.environment = {
            "FI_PROVIDER": "tcp",
            "FI_TCP_IFACE": LINK,
            "UCX_TLS": "tcp,self",
            "UCX_NET_DEVICES": LINK,
        }

    def command(self, *arguments):
        """Return the command that starts Python with one rank on each host."""
        banner = subprocess.run([mpirun(), "--version"], capture_output=True, text=True).stdout
        both = ",".join(ADDRESSES)
        if "HYDRA" in banner:
            options = f"-hosts {both} -launcher ssh -launcher-exec {self._agent} -iface {LINK}"
        else:
            options = f"-H {both} --mca pml ob1 --mca btl tcp,self --mca btl_tcp_if_include {LINK} "
            options += (
                f"--prtemca plm_ssh_agent {self._agent}"
                if ") 5." in banner
                else f"--mca plm_rsh_agent {self._agent} --mca oob_tcp_if_include {LINK}"
            )
        launch = [mpirun(), *options.split(), "-n", "2", sys.executable, *map(str, arguments)]
        inside = ["ip", "netns", "exec", self.names[0], "unshare", "--uts", "sh", "-c"]
        return [*inside, f'hostname {self.names[0]}; exec "$@"', "sh", *launch]

    def set_link(self, state):
        ip("-n", self.names[1], "link", "set", LINK, state)
        # The kernel reports a carrier up to a second later, and MPI skips a link without one.
        while state == "up" and not all("state UP" in ip("-n", n, "link") for n in self.names):
            time.sleep(0.05)

    def bytes_received(self):
        (link,) = json.loads(ip("-n", self.names[0], "-j", "-s", "link", "show", LINK))
        return link["stats64"]["rx"]["bytes"]

    def processes(self, name):
        return [int(pid) for pid in ip("netns", "pids", name).split()]


@contextmanager
def two_hosts(folder):
    hosts, made = Hosts(folder), []
    first, second = hosts.names
    try:
        try:
            for name in hosts.names:
                ip("netns", "add", name)
                made.append(name)
            ip("-n", first, "link", "add", LINK, "type", "veth", "peer", LINK, "netns", second)
        except (OSError, subprocess.CalledProcessError) as error:
            pytest.skip(f"network namespaces cannot be made here: {error}")
        for name, address in zip(hosts.names, ADDRESSES, strict=True):
            ip("-n", name, "address", "add", f"{address}/24", "dev", LINK)
            ip("-n", name, "link", "set", "lo", "up")
            ip("-n", name, "link", "set", LINK, "up")
        hosts.set_link("up")
        yield hosts
    finally:
        for name in made:
            for pid in hosts.processes(name):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            ip("netns", "delete", name)
