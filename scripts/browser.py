"""Using the dashboard in a real browser, for tests and benchmarks."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, BrowserContext, Locator, Page, expect, sync_playwright

PATIENCE_MS = 180_000
QUIET = ("--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic")
PLAIN_HOST = "gpu-box"
"""The browser finds it on loopback, but treats it as any plain http site."""


def browser_path() -> str | None:
    """The first is Chromium without its windows and toolbars, which takes less of the processor."""
    names = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    expect.set_options(timeout=PATIENCE_MS)
    flags = [*QUIET, f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1", "--no-proxy-server"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=browser_path(), args=flags) as it:
        yield it


def laptop(browser: Browser, dark: bool = False) -> BrowserContext:
    context = browser.new_context(viewport={"width": 1366, "height": 900}, color_scheme="dark" if dark else "light")
    context.set_default_timeout(PATIENCE_MS)
    return context


def settle(tab: Page) -> None:
    """Wait until the page's script has run to its end."""
    tab.locator("h1").wait_for()
    tab.locator('[data-testid="stApp"][data-test-script-state="notRunning"]').wait_for()
    expect(tab.locator('[data-stale="true"], [data-testid="stSkeleton"]').filter(visible=True)).to_have_count(0)


def visit(tab: Page, link: str) -> Page:
    tab.goto(link)
    settle(tab)
    return tab


def go_to(tab: Page, page: str) -> None:
    tab.get_by_test_id("stSidebarNav").get_by_role("link", name=page).click()
    expect(tab.locator("h1")).to_have_text(page)
    settle(tab)


def button(tab: Page, name: str) -> Locator:
    """Whatever icon it has. Never one in Streamlit's header, which has a Stop of its own while a slow script runs."""
    named = tab.get_by_role("button", name=re.compile(rf"(^|\s){re.escape(name)}$"))
    return named.and_(tab.locator(':not([data-testid="stHeader"] *)')).filter(visible=True)


def downloaded(tab: Page, name: str) -> str:
    with tab.expect_download() as download:
        button(tab, name).click()
    return download.value.path().read_text()


def upload(tab: Page, path: Path | list[Path], role: str = "drafter", weights: bool = True) -> Locator:
    """Choose files or a folder on the Models page. Returns the line that tells how it goes."""
    tab.get_by_role("tab", name="Upload").nth(int(role == "target")).click()
    widget = tab.locator(f".st-key-upload_{role}")
    widget.locator(".weights").set_checked(weights)
    widget.locator(".folder-input" if isinstance(path, Path) and path.is_dir() else ".files-input").set_input_files(
        path
    )
    return widget.locator(".status")
