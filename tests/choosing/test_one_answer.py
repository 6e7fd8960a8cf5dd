"""Every page, list and export of a choice gives the same answer."""

import csv
import json

import pytest

from dflash_core.choosing.kind import CHOICE
from dflash_core.store import runs
from dflash_core.store.run_record import RECORD, Ending, Status
from tests.support.made_runs import passes, plain, request_of
from tests.support.pages import rendered, text_of


def stored_choice(*groups):
    records = [each for group in groups for each in group]
    run_id = runs.create_run(CHOICE.name, None, None, request_of(records).model_dump_json(), [])
    for each in records:
        runs.add_entry(run_id, RECORD, each.model_dump_json())
    runs.end_run(run_id, Ending(Status.FINISHED))


def test_a_winner_whose_own_draft_lengths_tie_is_shipped_everywhere(lens):
    close = passes("dflash", 7, 3, 1.02, jitter=0.2)
    stored_choice(plain(), passes("dflash", 1, 1, 2.0), passes("dflash", 4, 3, 1.0), close, passes("mtp", 3, 2, 1.5))
    (found,) = lens("runs", "export", 1).json
    verdict = found["choices"][0]["verdict"]
    assert verdict.startswith("Ship DFlash at 4 drafts") and found["verdicts"] == [verdict]
    assert (found["speedup"], found["acceptance_length"], found["best"]["is_clear"]) == (pytest.approx(2.5), 4, True)
    views = [
        json.dumps(found["remarks"], ensure_ascii=False),
        lens("runs", "show", 1).out,
        lens("runs", "export", 1, "--format", "html").out.rpartition("</script>")[2],
        text_of(rendered("Runs").info),
    ]
    assert [(view.count(verdict), "nconclusive" in view) for view in views] == [(1, False)] * 4
    assert "Ship: DFlash, the best of 2" in lens("runs", "list").out
    rows = csv.DictReader(lens("runs", "export", 1, "--format", "csv").out.splitlines())
    standings = {row["decoding"]: row["standing"] for row in rows if row["standing"]}
    assert standings == {"DFlash, 4 drafts": "best", "MTP, 3 drafts": "beaten"}


def test_a_tie_is_a_tie_in_the_list_too(lens):
    stored_choice(plain(), passes("dflash", 4, 3, 1.0), passes("mtp", 3, 2, 1.02, jitter=0.2))
    assert "Inconclusive: DFlash, tied with MTP" in lens("runs", "list").out
