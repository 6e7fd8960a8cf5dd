"""All that was seen of a trainer's checkpoints. Nothing is dropped: what is gone is marked, or set apart."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from dflash_core.training.records import StepRow, StepStatus

GONE = "The trainer has deleted or overwritten it."
EARLIER_RUN, OTHER_CONFIG = "earlier run", "under another config"


class History:
    """Every change is given to `report`. Another History that gets those changes as `updates` has the same rows."""

    def __init__(self, updates: Iterable[StepRow] = (), report: Callable[[StepRow], None] = lambda _row: None) -> None:
        self._rows: dict[object, StepRow] = {}
        """By identity, in the order in which they were first seen."""
        self._judged_at: dict[str, list[object]] = defaultdict(list)
        self._report = report
        for row in updates:
            self._put(row)

    @property
    def rows(self) -> list[StepRow]:
        """What is left of a judged checkpoint while it is being deleted is not listed once it is gone."""
        return [
            row for row in self._rows.values() if row.is_judged or row.is_present or not self._judged_at[row.location]
        ]

    def _put(self, row: StepRow) -> None:
        if row.is_judged and row.identity not in self._rows:
            self._judged_at[row.location].append(row.identity)
        if row.is_present:  # A location holds one thing. Before data format 4, a run did not report what that ended.
            if (before := self.present_at(row.location)) and before.identity != row.identity and row.is_judged:
                self._rows[before.identity] = before.as_gone(GONE)
            if row.is_judged:
                self._rows.pop((row.location,), None)
        self._rows[row.identity] = row

    def _change(self, row: StepRow) -> StepRow:
        if self._rows.get(row.identity) != row:
            self._put(row)
            self._report(row)
        return row

    def present_at(self, location: str) -> StepRow | None:
        """The judged checkpoint that is there."""
        return next((row for row in self._at(location) if row.is_present), None)

    def _at(self, location: str) -> list[StepRow]:
        return [self._rows[identity] for identity in self._judged_at[location] if identity in self._rows]

    def lose(self, location: str) -> None:
        """Mark whatever was at this location as gone."""
        for row in filter(None, (self.present_at(location), self._rows.get((location,)))):
            self._change(row.as_gone(GONE))

    def add(self, row: StepRow, source: str) -> StepRow:
        """Record what a location of `source` holds now. Returns the row as it is kept."""
        if not row.is_judged:
            return row if self.present_at(row.location) else self._change(row)
        earlier = self._at(row.location)
        last = self.present_at(row.location) or (earlier[-1] if earlier and not earlier[-1].set_apart else None)
        if last and row.digest and last.digest == row.digest:
            if last.content == row.content or (last.score and last.has_own_config and not row.has_own_config):
                again = self._seen_again(last, row)
                if (again.step, again.is_step_stated) != (last.step, last.is_step_stated) and not again.set_apart:
                    self._set_earlier_run_apart(again, source)
                return self._change(again)
            self._change(last.as_gone("Its config has changed.").changed(set_apart=OTHER_CONFIG))
        elif last and last.is_present:
            self._change(last.as_gone(GONE))
        row = row.changed(repeat=sum(each.content == row.content for each in earlier))
        self._set_earlier_run_apart(row, source)
        return self._change(row)

    def _seen_again(self, known: StepRow, now: StepRow) -> StepRow:
        """The same weights, perhaps without their config or their trainer's state, as in the middle of a deletion.

        Weights that are saved over others come before their state, so the step that they were first seen with may be
        the last save's, or only their folder's name.
        """
        is_stale = any(each.step == known.step and each.digest != known.digest for each in self._at(known.location))
        if known.step is None or (now.is_step_stated and (is_stale or not known.is_step_stated)):
            known = known.changed(step=now.step, is_step_stated=now.is_step_stated)
        status = StepStatus.SCORED if known.score else StepStatus.BROKEN
        reason = now.reason if now.content == known.content else ""
        return known.changed(status=status, reason=reason, is_gone=False)

    def _set_earlier_run_apart(self, new: StepRow, source: str) -> None:
        """Training has gone back, to its start or to a checkpoint, if it saves a step that it had passed.

        That is taken as shown once all later steps are gone, or once a second step in a row is saved again. One
        overwritten checkpoint among others is not enough.
        """
        others = (row for row in self._rows.values() if row.is_judged and row.identity != new.identity)
        own = [row for row in others if not row.set_apart and row.step is not None and _is_in(row.location, source)]
        if new.step is None or not own or any((row.digest, row.step) == (new.digest, new.step) for row in own):
            return
        *before, previous = own
        if previous.is_step_stated and not new.is_step_stated:  # Until its state is saved, its name may be an epoch's.
            return
        steps = {row.step for row in before}
        passed = [row for row in own if (row.step or 0) >= new.step]
        if previous.step in steps and new.step in steps and (previous.step or 0) < new.step:
            earlier = [row for row in before if (row.step or 0) >= (previous.step or 0)]
        elif any(row.is_present for row in passed) or all(row.step == new.step for row in passed):
            return
        else:
            earlier = passed if any(row.is_present for row in own) else own
        number = 1 + len({row.set_apart for row in self._rows.values() if row.set_apart.startswith(EARLIER_RUN)})
        for row in earlier:
            self._change(row.changed(set_apart=f"{EARLIER_RUN} {number}"))


def _is_in(location: str, source: str) -> bool:
    return location == source or location.startswith(source.rstrip("/") + "/")


def source_of(location: str, sources: Iterable[str]) -> str:
    return next((source for source in sources if _is_in(location, source)), location)
