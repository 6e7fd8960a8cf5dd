"""Small files that unpack to gigabytes, and what must not be lost from ordinary ones."""

import csv
import gzip
import json
import resource
import subprocess

import pyarrow
import pyarrow.parquet
import pytest

from dflash_core.errors import InputError
from dflash_core.prompts.reading import open_prompts, read_prompts
from scripts.dashboard import LENS

CAP_BYTES = 2_000_000_000
TURNS = [{"role": role, "content": "a"} for role in ("user", "assistant")]


def repeated(text, count):
    return pyarrow.DictionaryArray.from_arrays(pyarrow.array([0] * count, pyarrow.int32()), [text])


def parquet(path, **columns):
    pyarrow.parquet.write_table(
        pyarrow.table(columns), path, compression="zstd", store_schema=False, dictionary_pagesize_limit=2**30
    )


def gzipped(make):
    return lambda path: path.write_bytes(gzip.compress(make(), 1))


BOMBS = {
    "turns.jsonl": (lambda p: p.write_text(json.dumps({"messages": TURNS * 15_000})), "--all-turns", "every turn"),
    "long-turns.jsonl": (
        lambda p: p.write_text(json.dumps({"turns": ["a" * 100_000] * 500})),
        "--all-turns",
        "every turn",
    ),
    "nested.json": (lambda p: p.write_text("[" * 1_000_001), "--limit=1", "levels deep"),
    "objects.json.gz": (gzipped(lambda: b"[" + b"{}," * 30_000_000 + b"{}]"), "", "brackets and commas"),
    "first-objects.json.gz": (gzipped(lambda: b"[" + b"{}," * 30_000_000 + b"{}]"), "--limit=1", "250,000 rows"),
    "one-entry.json.gz": (gzipped(lambda: b"[[" + b"{}," * 30_000_000 + b"{}]]"), "--limit=1", "500,000 values"),
    "header.csv.gz": (gzipped(lambda: b"prompt" + b",ab" * 30_000_000 + b"\nQ\n"), "", "100,000 cells"),
    "row.csv.gz": (gzipped(lambda: b"prompt,b\nQ" + b",ab" * 30_000_000), "", "100,000 cells"),
    "lines.txt.gz": (gzipped(lambda: b"a\n" * 45_000_000), "", "5,000,000 lines"),
    "tools.jsonl.gz": (
        gzipped(lambda: (b'{"prompt":"Q","tools":[' + b"{}," * 99_999 + b"{}]}\n") * 300),
        "",
        "turns and tools",
    ),
    "dictionary.parquet": (lambda p: parquet(p, prompt=repeated("a" * 20_000_000, 256)), "--limit=1", "10 MB"),
    "list.parquet": (
        lambda p: parquet(p, turns=pyarrow.ListArray.from_arrays([0, 5000], repeated("a" * 1_000_000, 5000))),
        "--limit=1",
        "10 MB",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BOMBS)
def test_it_is_refused_within_two_gigabytes(tmp_path, name):
    write, flag, cause = BOMBS[name]
    write(tmp_path / name)
    done = subprocess.run(
        [LENS, "prompts", tmp_path / name, *flag.split()],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (CAP_BYTES, CAP_BYTES)),
    )
    assert done.returncode == 2 and cause in done.stderr, done.stderr[-2000:]


def test_a_large_column_that_is_not_used_is_not_read(tmp_path):
    parquet(path := tmp_path / "set.parquet", Question=list(map(str, range(300))), blob=repeated("a" * 20_000_000, 300))
    assert [each.text for each in open_prompts(str(path), "question", 5).prompts] == list("01234")


def test_a_file_without_a_suffix_is_a_table_only_if_it_plainly_is():
    for text in (b"Question, answer, or both?\nWrite a poem, please\nAdd 2, 3 and 4", b"Text, please\nAdd 2, 3\n"):
        with pytest.raises(InputError, match="ambiguous"):
            read_prompts(text, "prompts")
        assert len(read_prompts(text, "prompts.txt").prompts) == len(text.splitlines())
    assert [each.text for each in read_prompts(b'id,question\n1,"Add 2, 3"\n', "prompts").prompts] == ["Add 2, 3"]


@pytest.mark.parametrize(
    "choices",
    [
        {"choices": ["4", "5", "6"]},
        {"options": [4, 5, 6]},
        {"options": ["A. 4", "B. 5", "C. 6"]},
        {"options": {"A": "4", "B": "5", "C": "6"}},
        {"choices": {"text": ["4", "5", "6"], "label": ["A", "B", "C"]}},
        {"choices": [{"label": label, "text": text} for label, text in zip("ABC", "456", strict=True)]},
        {"A": "4", "B": "5", "C": "6"},
        {"option_a": 4, "option_b": 5, "option_c": 6},
    ],
)
def test_choices_are_part_of_the_prompt_in_each_format(tmp_path, choices):
    row = {"question": "Prime?", "answer": 1} | choices
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "a.parquet")
    with (tmp_path / "a.csv").open("w") as file:
        csv.writer(file).writerows([row, row.values()])
    for path in tmp_path.iterdir():
        found = open_prompts(str(path))
        assert ([each.text for each in found.prompts], found.warnings) == (["Prime?\n\nA. 4\nB. 5\nC. 6"], []), path


def test_a_logged_answer_is_not_taken_for_choices():
    found = read_prompts(json.dumps({"prompt": "Q", "choices": [{"text": "A", "index": 0}]}).encode(), "log.jsonl")
    assert found.prompts[0].text == "Q" and "choices is not applied" in found.warnings[0]
