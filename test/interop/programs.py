"""Runs what the build made, from the directory in RPCRDMA_TEST_BUILD."""

import contextlib
import json
import os
import pathlib
import subprocess

BUILD = pathlib.Path(os.environ["RPCRDMA_TEST_BUILD"]).resolve()
RPCPING = BUILD / "tools/rdma_rpcping"
NFS3CP = BUILD / "docs/examples/nfs3cp"


def attempt(*command, input=None, timeout=600, **settings):
    """Each of `settings` becomes RPCRDMA_TEST_<name>."""
    env = os.environ | {f"RPCRDMA_TEST_{name}": str(value) for name, value in settings.items()}
    return subprocess.run(
        [str(word) for word in command],
        input=input, env=env, timeout=timeout, text=True, capture_output=True, check=False,
    )


def run(*command, **how):
    """Returns its output, and fails the test unless it succeeds."""
    done = attempt(*command, **how)
    if done.returncode != 0:
        raise AssertionError(
            f"{done.args} exited with {done.returncode}:\n{done.stdout[-6000:]}{done.stderr[-2000:]}"
        )
    return done.stdout


@contextlib.contextmanager
def listener(host, options="", port=0, under=()):
    """Gives the address of an `rdma_rpcping --listen`."""
    command = [*under, RPCPING, "--listen", f"[{host}]:{port}", "--json", "--duration", "300", "-o", options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield f"[{host}]:{json.loads(process.stdout.readline())['port']}"
        finally:
            process.terminate()
    assert process.returncode == 0
