"""Running skyspeck in processes of its own."""

import multiprocessing
import os
import socket
import subprocess
import sys

ONE_THREAD = {"OMP_NUM_THREADS": "1"}


def run_python(*arguments, env=None, **options):
    command = [sys.executable, *map(str, arguments)]
    settings = {"capture_output": True, "encoding": "utf-8", "timeout": 600, **options}
    return subprocess.run(command, env={**os.environ, **(env or {})}, **settings)


def torchrun(*arguments):
    """Two processes, which meet over loopback."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    meeting = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    env = {**ONE_THREAD, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    return run_python("-m", "torch.distributed.run", *meeting, *arguments, env=env)


def warm_processes():
    """A source of processes that have torch imported already, which saves each several seconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["skyspeck.training.run", "timm", "torch._dynamo"])
    return context
