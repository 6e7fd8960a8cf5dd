"""What several browser tests do."""

from dflash_core.checkpoint.header import TensorInfo
from scripts.benchmarks.upload import write_random
from tests.support.files import drafter_shapes


def enter(tab, label, text):
    field = tab.get_by_label(label, exact=True).and_(tab.locator("input"))
    field.fill(text)
    field.press("Enter")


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
