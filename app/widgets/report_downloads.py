"""The buttons for a run's report that can be shared."""

from dflash_core.kinds import shared_report
from dflash_core.sharing.formats import as_html, as_markdown
from dflash_lens.app.widgets.components import download


def report_downloads(run_id: int, primary: bool = False) -> None:
    name = f"report-{run_id}"
    download("Report to share", lambda: as_html(shared_report(run_id)), f"{name}.html", "text/html", primary)
    download("As Markdown", lambda: as_markdown(shared_report(run_id)), f"{name}.md", "text/markdown")
