"""What several browser tests do."""

from contextlib import suppress

from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect

from dflash_core.checkpoint.tensors import TensorInfo
from dflash_core.pair.examples import DEMO_DRAFTER, DEMO_TARGET
from dflash_lens.app.navigation import TITLES
from scripts.benchmarks.upload import write_random
from scripts.browser import go_to, settle, visit
from scripts.dashboard import eventually
from tests.support.files import drafter_shapes

POINTS = "document.querySelector('.st-key-chart_acceptance_length .live-chart')?.data?.[0].y.length"
"""In the browser, how many points a live benchmark's chart has."""


def enter(tab, label, text):
    field(tab, label).fill(text)
    field(tab, label).press("Enter")


def choose_prompts(tab, path):
    """Their preview moves the fields below it, and what is typed into one just then is lost."""
    tab.get_by_role("radio", name="A path or Hub data set").click()
    enter(tab, "Path or Hub id of the prompts", str(path))
    field(tab, "Read the first").wait_for()
    settle(tab)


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


def every_page_is_served(tab, dashboard):
    visit(tab, dashboard.link(drafter=DEMO_DRAFTER, target=DEMO_TARGET))
    for page in TITLES:
        go_to(tab, page)
        expect(tab.locator('[data-testid="stException"], [data-testid="stAlertContentError"]')).to_have_count(0)
        if page == "Tensors":
            tab.locator(".treemaplayer").first.wait_for()
