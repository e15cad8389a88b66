"""Runs $SLUICE_BIN on synthetic models, and the Chromium that is on PATH."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

PATIENCE_SECONDS = 30
CHROMIUM_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]

expect.set_options(timeout=PATIENCE_SECONDS * 1000)


def sluice() -> str:
    return os.environ.get("SLUICE_BIN") or pytest.exit("set SLUICE_BIN to a built sluice", returncode=2)


class Server:
    """`sluice serve` on loopback, with a home in which it finds only the tests' models."""

    def __init__(self, home: Path, log: Path, arguments: tuple[str, ...]) -> None:
        self.home, self.log, self.arguments = home, log, arguments
        self.url = "http://127.0.0.1:0"

    def start(self) -> None:
        """Takes a free port the first time, and the same one after that."""
        command = [sluice(), "serve", *self.arguments, "--listen", self.url.removeprefix("http://")]
        command += ["--threads", "1", "--expert-slots", "8", "--cache-dir", "off"]
        with self.log.open("wb") as log:
            home = {"HOME": str(self.home), "SLUICE_HOME": str(self.home)}
            self.process = subprocess.Popen(command, env=home, stderr=log)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (ready := re.search(r"msg=ready url=(\S+)\n", self.log.read_text())):
            assert self.process.poll() is None and time.monotonic() < deadline, self.log.read_text()
            time.sleep(0.02)
        self.url = ready[1]

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="session")
def home(tmp_path_factory: pytest.TempPathFactory) -> Path:
    folder = tmp_path_factory.mktemp("home")
    for kind in ("qwen3moe", "dense"):
        path = folder / "models" / "test" / kind / "Q8_0" / "model.gguf"
        path.parent.mkdir(parents=True)
        subprocess.run([sluice(), "synth", kind, path], check=True, capture_output=True)
    return folder


@pytest.fixture
def serve(home: Path, tmp_path: Path) -> Iterator[Callable[..., Server]]:
    servers: list[Server] = []

    def start(*arguments: str) -> Server:
        servers.append(Server(home, tmp_path / f"{len(servers)}.log", arguments))
        servers[-1].start()
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


@pytest.fixture(scope="session")
def browser() -> Iterator[Browser]:
    found = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    path = found or pytest.exit("install Chromium; it is not on PATH", returncode=2)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    """A page that fails its test if a script throws or breaks the Content-Security-Policy."""
    problems: list[str] = []
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        opened = context.new_page()
        opened.on("pageerror", lambda error: problems.append(str(error)))
        opened.on("console", lambda message: problems.append(message.text))
        yield opened
    # Some tests make requests fail or read the canvas, and Chromium remarks on both.
    assert [text for text in problems if not text.startswith(("Failed to load resource", "Canvas2D: Multiple readback"))] == []
