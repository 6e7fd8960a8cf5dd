"""A real dashboard process, and a real browser to use it with."""

import os
import re
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from urllib.parse import urlencode

import httpx
from playwright.sync_api import expect, sync_playwright

from tests.support.local import LENS, eventually

PATIENCE_MS = 180_000
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
PAGES = ("Models", "Tensors", "Compare", "Config", "Calibrate", "Benchmark", "Runs")
PLAIN_HOST = "gpu-box"
"""The browser resolves it to loopback, but treats it as any plain http site."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Dashboard:
    def __init__(self, *flags, command=(LENS, "serve"), base_path="", port=None, **environment):
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}{base_path}"
        self.command = [*command, "--port", str(self.port), *map(str, flags)]
        self.command += ["--base-path", base_path] if base_path else []
        self.environment = os.environ | environment

    def __enter__(self):
        self.log = tempfile.NamedTemporaryFile("w+")
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.log.close()

    def start(self):
        self.process = subprocess.Popen(
            self.command, env=self.environment, stdout=self.log, stderr=self.log, cwd=tempfile.gettempdir()
        )
        eventually(self._is_up)

    def _is_up(self):
        assert self.process.poll() is None, self.output
        with suppress(httpx.TransportError):
            return httpx.get(f"{self.url}/_stcore/health", trust_env=False).is_success
        return False

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def output(self):
        with open(self.log.name) as log:  # noqa: PTH123
            return log.read()

    @property
    def token(self):
        return re.search(r"\?token=(\S+)", self.output)[1]

    def link(self, page="", **query):
        return f"{self.url}/{page}?{urlencode(query)}"


def browser_path():
    return next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)


@contextmanager
def chromium():
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        flags = [*QUIET, f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=browser_path(), args=flags)
        yield browser
        browser.close()


def laptop(browser, **options):
    context = browser.new_context(**{"viewport": {"width": 1366, "height": 900}} | options)
    context.set_default_timeout(PATIENCE_MS)
    return context


def settle(tab):
    """Wait until the page's script has run to its end."""
    tab.locator("h1").wait_for()
    tab.locator('[data-testid="stApp"][data-test-script-state="notRunning"]').wait_for()
    expect(tab.locator('[data-stale="true"], [data-testid="stSkeleton"]')).to_have_count(0)


def go_to(tab, page):
    tab.get_by_test_id("stSidebarNav").get_by_role("link", name=page).click()
    expect(tab.locator("h1")).to_have_text(page)
    settle(tab)


def button(tab, name):
    return tab.get_by_role("button", name=re.compile(rf"(^|\s){re.escape(name)}$")).filter(visible=True)


def downloaded(tab, name):
    with tab.expect_download() as download:
        button(tab, name).click()
    return download.value.path().read_text()
