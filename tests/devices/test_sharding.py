"""A sharded batch trains data-parallel, with tiling on and without gathering the batch."""

import ipaddress
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).with_name("data_parallel.py")


def run_together(*argument_lists):
    environment = {**os.environ, "JAX_PLATFORMS": "cpu"}
    options = {"env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [subprocess.Popen([sys.executable, SCRIPT, *arguments], **options) for arguments in argument_lists]
    try:
        for process in processes:
            output, _ = process.communicate(timeout=300)
            assert process.returncode == 0 and "agrees" in output, output
    finally:
        for process in processes:
            process.kill()


def test_two_devices():
    run_together([])


def host_name_is_loopback():
    try:
        return ipaddress.ip_address(socket.gethostbyname(socket.gethostname())).is_loopback
    except OSError:
        return False


@pytest.mark.skipif(not host_name_is_loopback(), reason="gloo listens on the host name, which is not loopback here")
@pytest.mark.sweep
def test_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    run_together([address, "0"], [address, "1"])
