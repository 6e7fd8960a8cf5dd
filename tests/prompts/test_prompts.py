import json

import pytest

from dflash_core.errors import InputError
from dflash_core.prompts.prompt import SHIPPED_PROMPTS
from dflash_core.prompts.reading import load_prompts, read_prompts

TEXTS = ["Ça va, toi?", 'Say "hi"']
LINES = "".join(json.dumps({"prompt": text}, ensure_ascii=False) + "\n" for text in TEXTS)
TABLE = 'id,Prompt\n1,"Ça va, toi?"\n2,"Say ""hi"""\n'
FORMS = {
    "plain.jsonl": LINES.encode(),
    "windows.jsonl": LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "powershell.jsonl": LINES.encode("utf-16"),
    "lines.json": LINES.encode(),
    "list.json": json.dumps(TEXTS, indent=2).encode(),
    "wrapped.json": json.dumps({"data": [{"prompt": text} for text in TEXTS]}).encode(),
    "spec-bench.jsonl": "\n".join(json.dumps({"turns": [text, "And then?"]}) for text in TEXTS).encode(),
    "chat.jsonl": "\n".join(json.dumps({"messages": [{"role": "user", "content": t}]}) for t in TEXTS).encode(),
    "plain.csv": TABLE.encode(),
    "excel.csv": 'My prompts;\r\nid;prompt\r\n1;Ça va, toi?\r\n;\r\n2;"Say ""hi"""\r\n'.encode("utf-8-sig"),
    "plain.txt": "\n\n".join(TEXTS).encode(),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_reads_alike(name):
    assert [prompt.messages for prompt in read_prompts(FORMS[name], name).prompts] == [
        [{"role": "user", "content": text}] for text in TEXTS
    ]


def test_a_conversation_keeps_its_answer_apart():
    turns = [{"from": "system", "value": "Be brief"}, {"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}]
    (prompt,) = read_prompts(json.dumps({"conversations": turns, "category": "chat"}).encode(), "p.jsonl").prompts
    assert (len(prompt.messages), prompt.text, prompt.answer, prompt.category) == (2, "Hi", "Yo", "chat")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.jsonl", LINES + '{"prompt": "cut', "line 3"),
        ("p.jsonl", '{"title": "x"}', 'holds no prompts.*line 1: no prompt.*"title"'),
        ("p.jsonl.gz", "\x1f\x8b", "damaged gzip"),
        ("p.parquet", "PAR1 and no more", "damaged Parquet"),
        ("p.csv", "a,b\n1,2", "no header"),
        ("p.txt", " \n", "holds no prompts"),
        ("p.xlsx", "PK\x03\x04", "Save it as CSV"),
    ],
)
def test_a_bad_row_is_named_by_its_line(name, text, cause):
    with pytest.raises(InputError, match=cause):
        read_prompts(text.encode("latin-1" if "gz" in name else "utf-8"), name)


def test_the_shipped_set_has_every_category():
    categories = {prompt.category for prompt in load_prompts(SHIPPED_PROMPTS)}
    assert categories == {"code", "maths", "chat", "summarising", "other languages", "long context"}


def test_a_single_column_keeps_its_commas_as_typed():
    prompts = read_prompts(b'prompt\nAdd 1,000 and 2, please\n"Quoted, too"\n', "p.csv").prompts
    assert [prompt.text for prompt in prompts] == ["Add 1,000 and 2, please", "Quoted, too"]


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("cp1251", ["Напиши функцию, которая складывает два числа", "Какая столица Франции?"]),
        ("gbk", ["写一个把两个数相加的函数", "法国的首都是哪里"]),
        ("cp932", ["二つの数を足す関数を書いてください", "フランスの首都はどこですか"]),
        ("cp1252", ["Écris une fonction qui additionne deux nombres", "Où est la tour Eiffel, déjà ?"]),
    ],
)
def test_a_code_page_is_read_and_said_to_be_a_guess(encoding, texts):
    found, clean = (read_prompts("\r\n".join(texts).encode(name), "p.txt") for name in (encoding, "utf-8"))
    assert [prompt.text for prompt in found.prompts] == [prompt.text for prompt in clean.prompts] == texts
    assert "is a guess" in found.warnings[0] and not clean.warnings


@pytest.mark.parametrize(
    "text", ["Plain words", "é", "It’s 5 °C", "~{a~} +AGE- \x1b[0m", "x" * 300_000 + "ü", "🙂"], ids=range(6)
)
def test_utf_8_is_never_taken_for_another_encoding(text):
    found = read_prompts(text.encode(), "p.txt")
    assert ([prompt.text for prompt in found.prompts], found.warnings) == ([text], [])


@pytest.mark.parametrize(("name", "rows"), [("p.csv", "prompt\na\nb"), ("p.jsonl", '{"prompt": "a"}\n{"prompt": "b"}')])
def test_a_code_fence_around_the_rows_is_no_prompt(tmp_path, name, rows):
    (path := tmp_path / name).write_text(f"```{path.suffix[1:]}\n{rows}\n```\n")
    assert [prompt.text for prompt in load_prompts(path)] == ["a", "b"]
