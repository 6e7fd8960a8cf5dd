"""What several browser tests do."""

from contextlib import suppress

from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect

from dflash_core.checkpoint.tensors import TensorInfo
from scripts.benchmarks.upload import write_random
from scripts.browser import go_to, settle
from scripts.dashboard import eventually
from tests.support.files import drafter_shapes


def enter(tab, label, text):
    field(tab, label).fill(text)
    field(tab, label).press("Enter")


def slow_uploads(tab, bytes_per_s):
    """So that there is time to interrupt one."""
    tools = tab.context.new_cdp_session(tab)
    tools.send("Network.enable")
    conditions = {"offline": False, "latency": 0, "downloadThroughput": -1, "uploadThroughput": bytes_per_s}
    tools.send("Network.emulateNetworkConditions", conditions)


def large_drafter(path):
    """About 160 MB."""
    shapes = drafter_shapes(hidden=2560, taps=12)
    return write_random(path, [TensorInfo(name, "BF16", tuple(shape)) for name, shape in shapes.items()])


def field(tab, label):
    return tab.get_by_label(label, exact=True).and_(tab.locator("input, textarea"))


def pick(tab, label, option):
    """A rerun that ends just after the click closes the list, and then it is opened again."""

    def is_picked():
        with suppress(PlaywrightTimeout):
            tab.get_by_role("combobox", name=label).click(timeout=15_000)
            tab.get_by_role("option", name=option).first.click(timeout=15_000)
            return True
        tab.keyboard.press("Escape")
        return False

    eventually(is_picked)
    settle(tab)


def unfold(tab, title):
    """Opens a folded section. A click during a rerun, or while the section around it still moves, can be lost."""
    section = tab.locator("summary").filter(has_text=title).locator("xpath=..")

    def is_open():
        settle(tab)
        if not section.evaluate("section => section.open"):
            section.locator("summary").first.click()
        tab.wait_for_timeout(700)  # Streamlit starts its animation after a pause, and it lasts half a second.
        return section.evaluate("section => section.open && !section.getAnimations().length")

    eventually(is_open)


def table_rows(tab):
    """Of the first data frame, as it describes itself to screen readers."""
    return tab.get_by_test_id("stDataFrame").first.locator("tbody tr")


def sidebar(tab):
    return tab.get_by_test_id("stSidebar")


def each_return(tab, page):
    """Leaves the page and comes back, in each way that there is."""
    other = "Tensors" if page == "Models" else "Models"
    go_to(tab, other)
    go_to(tab, page)
    yield "a change of page"
    go_to(tab, other)
    tab.go_back()
    expect(tab.locator("h1")).to_have_text(page)
    settle(tab)
    yield "Back"
    tab.reload()
    settle(tab)
    yield "a reload"
