"""Starts the real server for the tests: $SLUICE_BIN serving $SLUICE_TEST_MODEL, a small real chat model."""

import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import pytest

from common import KEY

START_SECONDS = 120


def required(name: str) -> str:
    return os.environ.get(name) or pytest.exit(f"set {name}; see 'Tests' in docs/clients.md", returncode=2)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_until_healthy(server: subprocess.Popen[bytes], url: str, log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        try:
            urllib.request.urlopen(f"{url}/health", timeout=5).close()
            return
        except OSError:
            time.sleep(0.1)
    pytest.fail(f"the server did not start:\n{log.read_text()}")


@pytest.fixture(scope="session")
def url(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    os.environ["no_proxy"] = "127.0.0.1"
    folder = tmp_path_factory.mktemp("sluice")
    log, address = folder / "server.log", f"127.0.0.1:{free_port()}"
    command = [required("SLUICE_BIN"), "serve", required("SLUICE_TEST_MODEL"), "--listen", address]
    command += ["--ctx", "4096", "--api-key", KEY, "--cache-dir", str(folder / "cache")]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            wait_until_healthy(server, f"http://{address}", log)
            yield f"http://{address}"
            server.terminate()
            assert server.wait(timeout=60) == 0, log.read_text()
        finally:
            server.kill()
