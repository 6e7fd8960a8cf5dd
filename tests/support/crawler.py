"""Finds a page's controls by itself, and uses each once."""

from contextlib import suppress
from dataclasses import dataclass, field

from playwright.sync_api import Error as PlaywrightError
from playwright.sync_api import expect

from dflash_core.store import runs
from scripts.browser import settle, visit
from scripts.dashboard import eventually

# In the order in which they are used, so that what is on the screen comes before what would hide it.
KINDS = {
    "download": '.stButton button:has(:text-is("download")), .stDownloadButton button, .stLinkButton a',
    "own": '[data-testid^="stBidiComponent"] button:not(.modebar-btn)',
    "section": "details:not([open]) > summary",
    "button": ".stButton button, .stFormSubmitButton button",
    "popover": '[data-testid="stPopoverButton"]',
    "list": '.stSelectbox [role="combobox"]',
    "switch": '.stCheckbox label, .stRadio [role="radiogroup"] label, .stButtonGroup [role="radiogroup"] button',
    "tab": '[role="tab"]',
}
DESCRIBE = """(controls) => controls.map((control) => {
    const outer = control.getRootNode().host ?? control;
    const key = [...(outer.closest('[class*="st-key-"]')?.classList ?? [])].find((name) => name.startsWith("st-key-"));
    const isUsable = control.checkVisibility() && !control.matches(":disabled, :has(:disabled)");
    const text = control.querySelector('[data-testid="stMarkdownContainer"]')?.textContent ?? control.ariaLabel;
    return [isUsable, (key ?? "").slice(7), text ?? control.textContent.replace("Copied", "Copy")];
})"""


@dataclass(frozen=True)
class Control:
    kind: str
    key: str
    """Its widget's key, without the numbers that change from one script run to the next."""
    label: str

    @property
    def rank(self):
        return self.key.startswith("ask_"), list(KINDS).index(self.kind)


@dataclass
class Crawler:
    """It fails on any exception. A job that a click starts is stopped and deleted, so that the page stays as it was."""

    tab: object
    link: str
    used: set = field(default_factory=set)
    trails: dict = field(default_factory=dict)
    """For each control that was seen, the clicks that had led to it."""
    trail: list = field(default_factory=list)
    shown: dict = field(default_factory=dict)
    """What the last look found. Every use ends in one."""

    def crawl(self):
        """Returns the controls that were seen once and could not be found again."""
        self.known_runs, lost = {run.id for run in runs.recent_runs()}, set()
        self._start_over()
        while waiting := sorted(
            self.trails.keys() - self.used - lost, key=lambda each: (each.rank, each.key, each.label)
        ):
            shown = self.shown
            is_last = waiting[0].rank[0]
            control = next((each for each in waiting if each in shown and each.rank[0] == is_last), waiting[0])
            if control not in shown:
                self._start_over()
                for step in self.trails[control]:
                    if step in self.shown and control not in self.shown:
                        self._use(step, self.shown)
                shown = self.shown if control in self.shown else self._look()
            if control in shown:
                self._use(control, shown)
            else:
                lost.add(control)
        return lost

    def _start_over(self):
        visit(self.tab, self.link)
        self.title, self.trail = self.tab.locator("h1").inner_text(), []
        self._look()

    def _look(self):
        settle(self.tab)
        expect(self.tab.get_by_test_id("stException")).to_have_count(0, timeout=1)
        shown = self.shown = {}
        for kind, selector in KINDS.items():
            for place, (is_usable, key, label) in enumerate(self.tab.locator(selector).evaluate_all(DESCRIBE)):
                if is_usable and not (kind == "button" and Control("download", _plain(key), label) in shown):
                    shown.setdefault(Control(kind, _plain(key), label), self.tab.locator(selector).nth(place))
        for control in shown:
            self.trails.setdefault(control, list(self.trail))
        return shown

    def _use(self, control, shown):
        element = shown[control]
        if control.kind == "download":
            with self.tab.expect_download() as download:
                element.dispatch_event("click")
            assert download.value.path().stat().st_size, control
        elif control.kind == "list":
            eventually(lambda: self._picks_the_last(element))
        else:
            element.dispatch_event("click")
        self.used.add(control)
        self.trail.append(control)
        self.tab.wait_for_timeout(250)
        settle(self.tab)
        if started := [run.id for run in runs.recent_runs() if run.id not in self.known_runs]:
            self._end(started)
        elif self.tab.locator("h1").inner_text() != self.title:
            expect(self.tab.get_by_test_id("stException")).to_have_count(0, timeout=1)
            self._start_over()
        else:
            self._look()

    def _picks_the_last(self, element):
        """A list does not open beneath a popover, and a rerun closes it."""
        with suppress(PlaywrightError):
            self.tab.keyboard.press("Escape")
            element.click(timeout=5000)
            self.tab.get_by_role("option").or_(self.tab.get_by_text("No options")).last.click(timeout=5000)
            return True
        return False

    def _end(self, run_ids):
        with suppress(PlaywrightError):  # It may have ended by itself.
            self.tab.locator(f".st-key-stop_{run_ids[0]} button").first.click(timeout=5000)
        for run_id in run_ids:
            runs.request_stop(run_id)
        eventually(lambda: not runs.active_runs())
        expect(self.tab.locator('[class*="st-key-stop_"]')).to_have_count(0)
        settle(self.tab)
        expect(self.tab.get_by_test_id("stException")).to_have_count(0, timeout=1)
        runs.delete_runs(run_ids)
        self._start_over()


def _plain(key):
    return "".join(letter for letter in key if not letter.isdigit()).replace("None", "")[:60]
