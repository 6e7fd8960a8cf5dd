import json
import shlex

import pytest

from dflash_core.benchmark.context_curve import context_curves, context_verdicts, pays_up_to
from dflash_core.benchmark.kind import benchmark_request
from dflash_core.benchmark.long_prompts import category_of, parse_lengths
from dflash_core.decode.chat import load_chat
from dflash_core.errors import InputError
from dflash_core.kinds import load_results
from dflash_core.pair.pair import open_model
from dflash_core.prompts.prompt import OWN_ANSWER, Prompt
from tests.support.engine import running
from tests.support.jobs import DFLASH, asking, record
from tests.support.tiny import tiny_pair


def words(name, count):
    return " ".join(f"{name} has item {number}." for number in range(count))


def turn(role, content):
    return {"role": role, "content": content}


DOCUMENTS = asking(*(f"Summarise: {words(f'Shop {n}', 40)} Be brief." for n in range(30)))
ONE_LONG = asking(f"Read this. {words('A ship', 1500)} What is last?")
CHATS = [
    Prompt(
        messages=[
            turn("system", "Be kind."),
            turn("user", words(f"Q{n}", 9)),
            {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "look", "arguments": "{}"}}]},
            turn("tool", words(f"T{n}", 14)),
            OWN_ANSWER if n == 29 else turn("assistant", words(f"A{n}", 30)),
            turn("user", f"And then, {n}?"),
        ],
        answer=words(f"B{n}", 20),
    )
    for n in range(30)
]


def built(prompts, target, lengths, **options):
    values = {"target": str(target), "prompts": prompts, "contenders": [{"method": "ngram"}]}
    return benchmark_request(None, None, context_lengths=lengths, **values | options).prompts


@pytest.mark.parametrize("prompts", [DOCUMENTS, ONE_LONG, CHATS], ids=["documents", "one long", "conversations"])
def test_built_prompts_have_their_lengths_and_their_endings_and_repeat_nothing(demo_target, prompts):
    lengths, chat = [128, 1024, 4096], load_chat(open_model(str(demo_target)), lambda *_: None)
    found = built(prompts, demo_target, lengths, prompts_per_length=3)
    assert len(found) == len(lengths) * min(3, len(prompts))
    for place, prompt in enumerate(found):
        length, roles = lengths[place % 3], [each["role"] for each in prompt.messages if each["role"] != "system"]
        assert prompt.category == category_of(length) and prompt.is_complete
        assert len(chat.encode(prompt, {})) == pytest.approx(length, abs=36, rel=0.02)
        assert prompt.text[-12:] == found[place - place % 3].text[-12:] in [each.text[-12:] for each in prompts]
        assert roles[0] == roles[-1] == "user" and all(map(str.__ne__, roles, roles[1:]))
        sentences = [part for each in prompt.messages for part in each["content"].split(".") if "has item" in part]
        assert len(set(sentences)) == len(sentences)
    assert all(each.messages[0]["content"].startswith("Read this.") for each in found if prompts is ONE_LONG)
    assert all(each.messages[0] == turn("system", "Be kind.") for each in found if prompts is CHATS)


def test_the_targets_whole_context_leaves_room_for_the_answer(demo_target):
    (prompt,) = built(ONE_LONG, demo_target, [8192], max_new_tokens=500)
    assert 7300 < len(load_chat(open_model(str(demo_target)), lambda *_: None).encode(prompt, {})) < 8192 - 500


@pytest.mark.parametrize(
    ("prompts", "lengths", "options", "cause"),
    [
        (DOCUMENTS[:1] * 30, [4096], {}, r"hold about 3\d\d tokens, too few for a context of 4,096"),
        (DOCUMENTS, [16384], {}, "target's 8,192 positions"),
        (DOCUMENTS, [8], {}, "at least 64 tokens"),
        (DOCUMENTS, [128], {"engine": "vllm", "concurrencies": [4]}, "one request at a time"),
        ([Prompt(messages=[turn("system", words("S", 99)), turn("user", "Hi")])], [128], {}, "system turn"),
    ],
)
def test_lengths_that_cannot_be_built_are_refused(demo_target, prompts, lengths, options, cause):
    with pytest.raises(InputError, match=cause):
        built(prompts, demo_target, lengths, **options)


def test_lengths_are_read_as_people_type_them():
    assert parse_lengths(" 16K, 512;4k 4096,") == [512, 4096, 16384]
    for text in ("4kb", "-1k", "1.5k", "k", "65,536", "4k 131,072"):
        with pytest.raises(InputError, match="such as 512,4k,16k"):
            parse_lengths(text)


def curve_of(*speedups, accepted=(3, 2, 1)):
    """Six endings at each of three lengths. Every other ending is 4% faster."""
    records = []
    for ending in range(6):
        for place, (length, speedup) in enumerate(zip((1024, 4096, 16384), speedups, strict=True)):
            named = {"category": category_of(length), "prompt_tokens": length, "new_tokens": 10}
            index, seconds = 3 * ending + place, 1 / (speedup or 1) / (0.98 + 0.04 * (ending % 2))
            records.append(record(index, [accepted[place], ending % 3], seconds, **named))
            records += [record(index, **named)] if speedup else []
    return context_curves([1024, 4096, 16384], records)[DFLASH]


@pytest.mark.parametrize(
    ("speedups", "length", "verdict"),
    [
        ((2, 1.5, 0.8), 4096, "stops paying past 4,096 tokens: at 4,096 tokens its speed-up is 1.50× ± 0.0"),
        ((2, 1, 0.8), 1024, "stops paying past 1,024 tokens: at 1,024 tokens its speed-up is 2.00×"),
        ((0.9, 1.5, 0.8), 4096, "stops paying past 4,096"),
        ((2, 0.8, 1.2), None, "still pays at the longest context"),
        ((2, 1.5, 0.99), None, "is inconclusive: at 16,384 tokens its speed-up is 0.99×"),
        ((1, 0.9, 0.8), None, "loses from 4,096 tokens on"),
        ((0.9, 0.9, 0.8), None, "pays at none of these lengths"),
        ((None, None, None), None, "No speed-up was measured"),
    ],
)
def test_the_length_past_which_it_stops_paying_is_named_only_where_that_is_clear(speedups, length, verdict):
    curve = curve_of(*speedups)
    assert pays_up_to(curve) == length and verdict in list(context_verdicts(curve, 3, None))[-1]


def test_a_fall_in_acceptance_is_paired_by_ending_and_set_against_the_window():
    fall, _ = context_verdicts(curve_of(2, 2, 2), 3, 2048)
    assert "3.00 at 1,024 tokens and 2.00 at 16,384. With the same endings that is -1.00 ± 0.00, a clear fall" in fall
    assert "window of 2,048 lies between" in fall
    level, _ = context_verdicts(curve_of(2, 2, 2, accepted=(2, 2, 2)), 3, 512)
    assert level.endswith("cannot tell from no change.")


def test_a_curve_is_measured_live_by_replay_and_on_a_server_and_its_command_repeats_it(lens, tmp_path):
    pair = tiny_pair(tmp_path, "qwen3")
    rows = [{"text": " ".join(str((n * n + step * n) % 97) for step in range(90))} for n in range(1, 9)]
    (file := tmp_path / "documents.jsonl").write_text("\n".join(map(json.dumps, rows)))
    work = ["--prompts", file, "--context-lengths", "64,512", "--prompts-per-length", 5, "--max-new-tokens", 12]
    window = ["--set", 'layer_types=["sliding_attention","full_attention"]', "--set", "sliding_window=100"]
    live = lens("bench", pair.drafter.checkpoint.location, "--target", tmp_path / "target", *window, *work)
    assert "Prompt tokens" in live.out and "window of 100 lies between them" in live.err, live.err

    stored = lens("runs", "show", 1, "--json").json["by_context"]
    replayed = lens(*shlex.split(load_results(1).command)[1:], "--engine", "replay", "--json").json["by_context"]
    assert load_results(2).request.prompts == load_results(1).request.prompts and stored["window"] == 100
    assert [each["prompt_tokens"] for each in stored["points"]] == pytest.approx([64, 512], abs=12)
    assert [each | {"speedup": None} for each in stored["points"]] == replayed["points"] != stored["points"]
    assert "Speed-up, ×, by context" in lens("runs", "export", 1, "--format", "html").out.replace("\\u00d7", "×")
    with running() as stub, running(speculates=False) as plain:
        served = lens(
            "bench", "--engine", "vllm", "--url", stub.url, "--baseline-url", plain.url, *work[:3], "64,256", "--json"
        )
    assert [each["acceptance_length"]["value"] for each in served.json["by_context"]["points"]] == [3, 3]
