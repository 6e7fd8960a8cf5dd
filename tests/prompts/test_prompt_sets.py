"""Prompt sets and request logs, in the forms in which they are published."""

import gzip
import io
import json
import shlex
from collections import Counter

import pyarrow.parquet
import pytest

from dflash_core.errors import InputError
from dflash_core.kinds import load_results
from dflash_core.pair.pair import open_pair
from dflash_core.prompts import reading
from dflash_core.prompts.conversations import SPEED_BENCH_PLACEHOLDER, as_prompt
from dflash_core.prompts.prompt import Prompt, every_turn
from dflash_core.prompts.reading import open_prompts, read_prompts
from dflash_core.settings import use_settings
from tests.support.engine import TEXT, running
from tests.support.ggufs import tiny_drafter, tiny_target
from tests.support.hub import hub_handler
from tests.support.in_process import ran
from tests.support.jobs import after, steps_of
from tests.support.local import run_lens, serving

TOOLS = [{"type": "function", "function": {"name": "tide", "parameters": {"type": "object"}}}]
CALL = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": '{"port": "A"}'}}
TOOL_LOOP = [
    {"role": "user", "content": "Tide?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "3 m", "tool_call_id": "c1"},
]
SETS = {
    "MT-Bench": ({"question_id": 1, "category": "c", "turns": ["Q", "More"]}, "Q", "c"),
    "MT-Bench on the Hub": ({"prompt_id": 1, "category": "c", "prompt": ["Q", "More"], "reference": []}, "Q", "c"),
    "ShareGPT": ({"conversations": [{"from": "human", "value": "Q"}, {"from": "chatgpt", "value": "A"}]}, "Q", "all"),
    "GSM8K": ({"question": "Q", "answer": "#### 4"}, "Q", "all"),
    "MATH-500": ({"problem": "Q", "solution": "S", "subject": "Algebra", "level": 2}, "Q", "Algebra"),
    "HumanEval": ({"task_id": "t", "prompt": "def f():\n    ", "test": "T"}, "def f():\n    ", "all"),
    "Alpaca": ({"instruction": "Q", "input": "P", "output": "A", "text": "All of it"}, "Q\n\nP", "all"),
    "Dolly": ({"instruction": "Q", "context": "P", "response": "A", "category": "c"}, "Q\n\nP", "c"),
    "a numbered category": ({"prompt": "Q", "category": 0}, "Q", "0"),
    "a batch": ({"custom_id": "r", "body": {"messages": [{"role": "user", "content": "Q"}]}}, "Q", "all"),
}


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def parquet(*rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(rows)), file := io.BytesIO())
    return file.getvalue()


FORMS = {
    "p.jsonl": lines,
    "p.json": lambda *rows: json.dumps(rows, indent=1).encode(),
    "p.jsonl.gz": lambda *rows: gzip.compress(lines(*rows)),
    "p.parquet": parquet,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_set_reads_in_every_form(form):
    for name, (row, text, category) in SETS.items():
        found = read_prompts(FORMS[form](row, row), form)
        assert [(each.text, each.category) for each in found.prompts] == [(text, category)] * 2, name


def test_a_log_keeps_its_system_prompts_tools_and_tool_turns():
    logged = [TOOL_LOOP[0], TOOL_LOOP[1] | {"content": None}, TOOL_LOOP[2]]
    rows = [{"messages": logged, "tools": TOOLS}, {"prompt": "Q", "system": "Be brief.", "tool_choice": "required"}]
    rows.append({"messages": [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Q"}]})
    found = read_prompts(lines(*rows), "log.jsonl")
    loop, with_system, developer = found.prompts
    assert (loop.messages, loop.tools) == (TOOL_LOOP, TOOLS)
    assert with_system.messages == developer.messages and developer.messages[0] == {
        "role": "system",
        "content": "Be brief.",
    }
    assert found.warnings == ["tool_choice is not applied, though it is set in 1 row."]


def test_unusable_rows_are_skipped_and_counted(lens, tmp_path):
    image = {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {}}]}]}
    unusable = [{"turns": [f"{SPEED_BENCH_PLACEHOLDER} USING X"]}, {"conversations": []}, {"prompt": 5}, image]
    (path := tmp_path / "p.jsonl").write_bytes(lines({"prompt": "A"}, *unusable) + b'{"cut\n' + lines({"prompt": "B"}))
    outcome = lens("prompts", path, "--json")
    assert ([each["messages"][0]["content"] for each in outcome.json["prompts"]], outcome.json["skipped"]) == (
        ["A", "B"],
        5,
    )
    assert "prepare step was not run" in outcome.err and "line 3: no prompt" in outcome.err
    assert "2 prompts, 5 skipped" in lens("prompts", path).out
    assert "line 3: 3 cells" in read_prompts(b"id,prompt\n1,a\n2,b,c\n", "p.csv").warnings[0]


@pytest.mark.parametrize("name", ["list", "list.txt", "list.md"])
@pytest.mark.parametrize(
    "texts", [["First", "Question", "Last"], ['["b", "a"] sorted?', "Next"], ["[INST] Hi", "Next"]]
)
def test_a_plain_list_keeps_every_line(name, texts):
    assert [each.text for each in read_prompts("\n".join(texts).encode(), name).prompts] == texts


def test_a_column_can_be_named_and_a_title_is_not_dropped_in_silence():
    found = read_prompts(b"Our export\nid,Ask,prompt\n1,Q,other\n", "p.csv", column="ask")
    assert [each.text for each in found.prompts] == ["Q"] and "Our export" in found.warnings[0]
    with pytest.raises(InputError, match='"ask" must have text; the row has "prompt"'):
        read_prompts(lines({"prompt": "Q"}), "p.jsonl", column="ask")


@pytest.mark.parametrize("form", ["p.jsonl", "p.json", "p.jsonl.gz", "p.csv"])
def test_a_limit_stops_reading_early(monkeypatch, form):
    texts = [f"Вопрос {number}\n" + "я" * 333 for number in range(3000)]
    table = "prompt\n" + "".join(f'"{text}"\n' for text in texts)
    data = table.encode() if form == "p.csv" else FORMS[form](*({"prompt": text} for text in texts))
    monkeypatch.setattr(reading, "FIRST_READS_BYTES", (5_001, 50_000))
    monkeypatch.setattr(reading, "MAX_FILE_BYTES", 100_000)
    for limit in (1, 2, 7, 20):
        found = read_prompts(data, form, limit=limit)
        assert ([each.text for each in found.prompts], found.warnings) == (texts[:limit], [])
    with pytest.raises(InputError, match="Take only its first prompts"):
        read_prompts(data, form)


def test_a_data_set_is_read_from_the_hub(tmp_path):
    for name, text in (
        ("main/train-0.parquet", "train"),
        ("main/test-0.parquet", "test"),
        ("other/test-0.parquet", "other"),
    ):
        (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(parquet({"question": text}))
    (tmp_path / "set" / "dataset_infos.json").write_text("{}")
    with serving(hub_handler({"owner/set": tmp_path / "set"}, Counter())) as url:

        def read(location, **more):
            return run_lens("prompts", location, "--json", HF_ENDPOINT=url, HF_HOME=str(tmp_path / "cache"), **more)

        viewed = read("https://huggingface.co/datasets/owner/set/viewer/other/test?row=3")
        cached = read("owner/set:other", HF_HUB_OFFLINE="1")
        assert "other" in viewed.stdout and json.loads(cached.stdout)["prompts"] == json.loads(viewed.stdout)["prompts"]

        usual, named, missing = map(
            read, ("https://huggingface.co/datasets/owner/set", "owner/set:train", "owner/none")
        )
    assert [json.loads(each.stdout)["prompts"][0]["messages"][0]["content"] for each in (usual, named)] == [
        "test",
        "train",
    ]
    assert "also holds main/train-0.parquet" in usual.stderr
    assert missing.returncode == 2 and "nor a data set on the Hub" in missing.stderr


def test_a_shared_dashboard_reads_prompts_only_where_it_may(tmp_path):
    (path := tmp_path / "p.txt").write_text("Secret")
    use_settings(shared=True, allowed_folders=str(tmp_path / "models"))
    with pytest.raises(InputError, match="outside the folders"):
        open_prompts(str(path))


def test_a_server_gets_the_tools_and_every_turn_with_its_own_earlier_answers(lens, tmp_path):
    (path := tmp_path / "p.jsonl").write_bytes(lines({"turns": ["Q", "More"]}, {"messages": TOOL_LOOP, "tools": TOOLS}))
    assert "Only the first turn is run of 1 conversation" in lens("prompts", path).err
    with running() as stub:
        assert lens("bench", "--engine", "vllm", "--url", stub.url, "--prompts", path, "--all-turns").status == 0
    _, second, *with_tools = measured = stub.bodies[-4:]
    assert [message["content"] for message in second["messages"]] == ["Q", TEXT, "More"]
    assert [(body["messages"], body["tools"]) for body in with_tools] == [(TOOL_LOOP[:1], TOOLS), (TOOL_LOOP, TOOLS)]
    assert "tools" not in measured[0]
    results = load_results(1)
    repeated = lens("prompts", after("--prompts", shlex.split(results.facts.command)), "--json").json["prompts"]
    assert [Prompt(**row).key for row in repeated] == [prompt.key for prompt in results.request.prompts]


def test_the_builtin_engine_and_replay_give_the_template_the_same_tools_and_turns(tmp_path):
    tiny_target(target := tmp_path / "target")
    template = "{% for t in tools or [] %}{{ t.function.name }}{% endfor %}{% for m in messages %}{{ m.content }}"
    template += "{% for c in m.tool_calls %}{{ c.function.arguments.port }}{% endfor %}{% endfor %}"
    (target / "chat_template.jinja").write_text(template)
    pair = open_pair(str(tiny_drafter(tmp_path / "drafter", target)), str(target))
    prompts = [*every_turn([as_prompt({"turns": ["Q", "More"]}, "")]), Prompt(messages=TOOL_LOOP, tools=TOOLS)]
    live, replayed = (ran(pair, engine=name, prompts=prompts, max_new_tokens=9) for name in ("torch", "replay"))
    assert steps_of(live) == steps_of(replayed)
    # Each byte is a token here.
    assert [each.prompt_tokens for each in replayed.records] == [1, 1 + 9 + 4, len("tideTide?A3 m")]
