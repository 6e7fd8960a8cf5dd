import io
import zipfile

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import SafetensorError, deserialize
from safetensors.numpy import save

from dflash_core.checkpoint.formats import safetensors as header
from dflash_core.checkpoint.formats.safetensors import read_header
from dflash_core.errors import InputError
from tests.support.files import header_bytes

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
arrays = st.builds(
    np.zeros, st.lists(st.integers(0, 4), max_size=4), st.sampled_from(["f2", "f4", "f8", "i1", "i4", "i8", "u1", "?"])
)
names = st.text(min_size=1, max_size=12).filter(lambda name: name != "__metadata__")
metadata = st.none() | st.dictionaries(names, st.text(max_size=8), min_size=1, max_size=2)
good_files = st.builds(save, st.dictionaries(names, arrays, min_size=1, max_size=5), metadata)


def parse(data):
    return read_header("x.safetensors", len(data), lambda start, length: data[start : start + length])


def ours(data):
    found = parse(data)
    return None if found.damage else {t.name: (t.dtype, list(t.shape), t.size_bytes) for t in found.tensors}


def theirs(data):
    return {name: (t["dtype"], t["shape"], len(t["data"])) for name, t in deserialize(data)}


@seeded
@given(good_files)
def test_agrees_with_the_library_on_good_files(data):
    assert ours(data) == theirs(data)


@seeded
@given(good_files, st.data())
def test_a_mutated_file_gives_our_error_or_the_librarys_reading(data, draw):
    mutated = bytearray(data)
    for _ in range(draw.draw(st.integers(1, 3))):
        place = draw.draw(st.integers(0, len(mutated)))
        replacement = st.binary(max_size=2) | st.sampled_from([b"9", b"-", b"[", b'"', b",", b"1"])
        mutated[place : place + draw.draw(st.integers(0, 2))] = draw.draw(replacement)
    try:
        expected = theirs(bytes(mutated))
    except SafetensorError:
        expected = None
    try:
        found = ours(bytes(mutated))
    except InputError:
        found = None
    assert found == expected


def tensor(start, end, shape=None, dtype="U8"):
    return {"dtype": dtype, "shape": [end - start] if shape is None else shape, "data_offsets": [start, end]}


def zipped_pickle():
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    return out.getvalue()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><title>401</title>", "saved web page"),
        (b"GGUF\x03\0\0\0" + bytes(20), "GGUF"),
        (b"\x80\x02}q\x00.", "plain pickle.*Save it again"),
        (zipped_pickle(), "a name that ends in .pt"),
        (b"just some notes", "not a safetensors checkpoint"),
        (header_bytes({"a": tensor(0, 4)})[:20], "cut short inside its header"),
        ((100_000_001).to_bytes(8, "little") + b"{", "allows 100 MB"),
        (header_bytes({"a": tensor(0, 4), "b": tensor(2, 6)}) + bytes(6), '"b" overlaps "a"'),
        (header_bytes({"a": tensor(0, 4), "b": tensor(5, 6)}) + bytes(6), "gap of 1 byte"),
        (header_bytes({"a": tensor(0, 4, [3])}) + bytes(4), "spans 4 bytes"),
        (header_bytes({"a": tensor(0, 4, [-4])}), "not a list of sizes"),
        (header_bytes({"a": tensor(0, 4, dtype="Q4")}), "unknown dtype"),
        (header_bytes({"__metadata__": {"step": 3}}), "text to text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_true_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        parse(data)


@pytest.mark.parametrize(("size", "damage"), [(1, "cut short by 3 bytes"), (6, "2 bytes after its last tensor")])
def test_wrong_length_still_lists_the_tensors(size, damage):
    found = parse(header_bytes({"a": tensor(0, 4)}) + bytes(size))
    assert [t.name for t in found.tensors] == ["a"]
    assert damage in found.damage


def test_too_many_tensors_are_refused(monkeypatch):
    monkeypatch.setattr(header, "MAX_TENSORS", 2)
    with pytest.raises(InputError, match="3 tensors; the limit is 2"):
        parse(header_bytes({name: tensor(0, 0) for name in "abc"}))
