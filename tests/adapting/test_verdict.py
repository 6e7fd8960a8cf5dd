from dflash_core.adapting.verdict import Adaptation, Change, Lengths, Point, best_point


def lengths(length, noise=1):
    return Lengths(tokens=[round(100 * length) + noise * n for n in (-2, 1, 0, 2, -1, 0)], steps=[100] * 6)


def test_the_outcome_is_by_the_paired_interval():
    changes = [
        Change(prompts=6, before=lengths(2, 9), after=each)
        for each in (lengths(2.1, 10), lengths(2.1, -9), lengths(1.9, 10))
    ]
    assert [each.outcome for each in changes] == ["better", "inconclusive", "worse"]
    found = Adaptation(step=3, drafts=4, own=changes[0], others=changes[2], are_others_kept=True)
    assert found.kept_got_worse and "2.00 ± 0.14 to 1.90" in found.cost and "got worse" in found.cost


def test_a_step_that_holds_the_kept_prompts_beats_a_higher_one_that_does_not():
    figures = [(1.2, 3), (1.6, 3), (2.5, 2.5)]
    points = [Point(step=n, own=lengths(own), kept=lengths(kept, n)) for n, (own, kept) in enumerate(figures)]
    assert [
        best_point(each).step for each in (points, points[::2], [p.model_copy(update={"kept": None}) for p in points])
    ] == [1, 2, 2]
    assert best_point([Point(step=step, own=lengths(2)) for step in (0, 5)]).step == 0
