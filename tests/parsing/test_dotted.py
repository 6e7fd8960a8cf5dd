from dflash_core.parsing.dotted import with_edits


def test_an_edit_is_carried_onto_a_config_that_changed_meanwhile():
    before = {"same": 1, "theirs": 1, "ours": 1, "both": 1, "they_drop": 1, "we_drop": 1, "in": {"a": 1, "b": 1}}
    current = {"same": 1, "theirs": 2, "ours": 1, "both": 2, "we_drop": 1, "they_add": 2, "in": {"a": 2, "b": 1}}
    after = {"same": 1, "theirs": 1, "ours": 3, "both": 3, "they_drop": 1, "we_add": 3, "in": {"a": 1, "b": 3}}
    merged = {"same": 1, "theirs": 2, "ours": 3, "both": 3, "they_add": 2, "we_add": 3, "in": {"a": 2, "b": 3}}
    assert with_edits(current, before, after) == merged
    assert list(with_edits(before, before, after).items()) == list(after.items())
