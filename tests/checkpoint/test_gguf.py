"""Our GGUF header parser, held against llama.cpp's own package."""

import random
import resource
import struct
import subprocess
from contextlib import suppress

import gguf
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dflash_core.api import generate_config, review_config
from dflash_core.checkpoint.formats.gguf import ends_inside_header, read_header
from dflash_core.checkpoint.metadata import Value, ValueType
from dflash_core.checkpoint.sources.offers import Offer, checkpoints_in
from dflash_core.describe.overview import overview
from dflash_core.errors import InputError
from dflash_core.pair.pair import open_model, open_pair
from scripts.dashboard import LENS
from scripts.gguf_targets import write_out
from tests.support.files import make_drafter
from tests.support.ggufs import rewritten

TYPES = gguf.GGUFValueType
SCALARS = {
    **{TYPES[f"UINT{bits}"]: st.integers(0, 2**bits - 1) for bits in (8, 16, 32, 64)},
    **{TYPES[f"INT{bits}"]: st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    **{TYPES[f"FLOAT{bits}"]: st.floats(width=bits, allow_nan=False) for bits in (32, 64)},
    TYPES.BOOL: st.booleans(),
    TYPES.STRING: st.text(min_size=1),
}
VALUES = st.sampled_from(list(SCALARS)).flatmap(
    lambda kind: st.tuples(st.just(kind), SCALARS[kind] | st.lists(SCALARS[kind], min_size=1, max_size=5))
)
NAMES = st.text("abc._019é", min_size=1, max_size=20)
TENSORS = st.tuples(st.sampled_from(list(gguf.GGML_QUANT_SIZES)), st.lists(st.integers(1, 3), min_size=1, max_size=4))


def parsed(data):
    return read_header("x.gguf", len(data), lambda start, length: data[start : start + length])


def text(word):
    return struct.pack("<Q", len(word)) + word


def start(tensors=0, keys=0, version=3):
    return b"GGUF" + struct.pack("<IQQ", version, tensors, keys)


def tensor(name=b"t", shape=(32,), kind=0, offset=0):
    return text(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, kind, offset)


@settings(max_examples=40, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(
    st.dictionaries(NAMES, VALUES, max_size=6), st.dictionaries(NAMES, TENSORS, max_size=4), st.sampled_from([8, 64])
)
def test_it_reads_what_the_package_reads(tmp_path, values, tensors, alignment):
    writer = gguf.GGUFWriter(path := tmp_path / "x.gguf", "llama")
    writer.add_custom_alignment(alignment)
    for key, (kind, value) in values.items():
        writer.add_key_value(key, value, *((TYPES.ARRAY, kind) if isinstance(value, list) else (kind,)))
    for name, (kind, (*rows, blocks)) in tensors.items():
        writer.add_tensor(name, np.zeros((*rows, blocks * gguf.GGML_QUANT_SIZES[kind][1]), np.uint8), raw_dtype=kind)
    write_out(writer, path)
    ours, theirs = parsed(path.read_bytes()), gguf.GGUFReader(path)
    assert ours.damage is None
    assert [(t.name, t.dtype, t.shape, t.size_bytes, ours.data_start + t.offset) for t in ours.tensors] == [
        (t.name, t.tensor_type.name, tuple(t.shape[::-1]), t.n_bytes, t.data_offset) for t in theirs.tensors
    ]
    for key, (kind, value) in values.items():
        content = ours.values[key].content
        assert (np.float32(content).tolist() if kind is TYPES.FLOAT32 else content) == value


def test_a_float32_reads_as_it_was_typed():
    assert Value(ValueType.FLOAT32, 2, struct.pack("<2f", 1e-6, 1e7)).content == [1e-6, 1e7]


FAULTS = {
    "is empty": b"",
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1",
    "is not a GGUF file": b"ggjt" + bytes(40),
    "cut short inside its header": start(keys=1) + text(b"key"),
    "of GGUF version 1": start(version=1),
    "of GGUF version 4": start(version=4),
    "big-endian": b"GGUF" + struct.pack(">IQQ", 3, 0, 0),
    "tensors; the limit is 100,000": start(tensors=2**60),
    "metadata keys; the limit is 10,000": start(keys=2**60),
    "bytes in a key; the limit is 1,024": start(keys=1) + struct.pack("<Q", 2**40),
    "bytes in a string; the limit is 50,000,000": start(keys=1) + text(b"k") + struct.pack("<IQ", 8, 2**34),
    "entries in k; the limit is 2,000,000": start(keys=1) + text(b"k") + struct.pack("<IIQ", 9, 8, 2**31),
    "array of arrays": start(keys=1) + text(b"k") + struct.pack("<IIQ", 9, 9, 1),
    "unknown value type 13": start(keys=1) + text(b"k") + struct.pack("<I", 13),
    'the key "k" comes twice': start(keys=2) + (text(b"k") + struct.pack("<IB", 0, 1)) * 2,
    "which is not text": start(keys=1) + text(b"\xff"),
    "must be a power of two": start(keys=1) + text(b"general.alignment") + struct.pack("<II", 4, 0),
    "dimensions for t; the limit is 4": start(tensors=1) + tensor(shape=(1,) * 5),
    "values in t; the limit": start(tensors=1) + tensor(shape=(2**40, 2**40)),
    "rows of 33, but Q8_0 stores blocks of 32": start(tensors=1) + tensor(shape=(33,), kind=8),
    "starts at byte 64 of the data, not at 0": start(tensors=1) + tensor(offset=64),
    'the tensor "t" comes twice': start(tensors=2) + tensor() + tensor(offset=128),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_named(message):
    with pytest.raises(InputError, match=f"x.gguf.*{message}"):
        parsed(FAULTS[message])


def test_the_largest_claims_of_a_huge_file_are_refused_under_a_memory_cap(tmp_path):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))

    arrays = b"".join(text(b"k%d" % i) + struct.pack("<IIQ", 9, 10, 2_000_000) + bytes(16_000_000) for i in range(7))
    claims = {
        "bytes in a string": FAULTS["bytes in a string; the limit is 50,000,000"],
        "limit of 100 MB": start(keys=7) + arrays,
    }
    for message, data in claims.items():
        with (path := tmp_path / "huge.gguf").open("wb") as file:
            file.write(data)
            file.truncate(2**36)
        done = subprocess.run([LENS, "inspect", path], capture_output=True, text=True, preexec_fn=cap)
        assert done.returncode == 2 and message in done.stderr, done.stderr


def test_a_file_cut_anywhere_is_refused_or_marked(tiny_ggufs):
    data = tiny_ggufs.drafter.read_bytes()
    header_end = parsed(data).data_start - 32
    for length in range(0, header_end, 211):
        with pytest.raises(InputError, match=r"cut short|empty"):
            parsed(data[:length])
    assert "cut short by 100 bytes" in parsed(data[:-100]).damage
    assert ends_inside_header(data[:header_end], len(data)) and not ends_inside_header(data[:-100], len(data))


@pytest.mark.parametrize("role", ["drafter", "target"])
def test_fuzzed_headers_give_an_answer_or_our_own_error(tiny_ggufs, tmp_path, role):
    bare = rewritten(getattr(tiny_ggufs, role), tmp_path / "plain.gguf")
    data, choose, answered = bare.read_bytes(), random.Random(15), 0
    header = parsed(data)
    # Random places would nearly all be inside the tokenizer's strings.
    ends = [data.index(name.encode()) + len(name) for name in (*header.values, *(t.name for t in header.tensors[:12]))]
    for _ in range(400):
        changed = bytearray(data)
        for _ in range(choose.randint(1, 3)):
            changed[choose.choice(ends) + choose.randint(-3, 13)] = choose.choice(
                [0, 1, 5, 6, 9, 255, choose.randrange(256)]
            )
        (path := tmp_path / "changed.gguf").write_bytes(changed)
        with suppress(InputError):
            overview(open_model(str(path)))
            pair = open_pair(**{"drafter": str(tiny_ggufs.drafter), "target": str(tiny_ggufs.target), role: str(path)})
            review_config(pair)
            answered += bool(review_config(pair, generate_config(pair)))
    assert 20 < answered < 380


def test_a_split_file_opens_from_any_part_and_a_missing_one_is_named(tiny_ggufs, tmp_path):
    rewritten(tiny_ggufs.drafter, tmp_path / "d.gguf", split_max_tensors=10)
    parts, whole = sorted(tmp_path.iterdir()), open_model(str(tiny_ggufs.drafter))
    for place in (tmp_path, *parts):
        assert [(w.name, w.shape) for w in open_model(str(place)).weights] == [(w.name, w.shape) for w in whole.weights]
    parts[1].unlink()
    with pytest.raises(InputError, match=r"1 of 3 shards missing: d-00002-of-00003\.gguf"):
        open_model(str(parts[0]))
    with pytest.raises(InputError, match="count 3, but by its name it is part 1 of 1"):
        open_model(str(parts[0].rename(tmp_path / "renamed.gguf")))


def test_a_folder_prefers_safetensors_and_a_file_needs_no_suffix(tiny_ggufs, tmp_path):
    for name in ("d-Q4_K_M.gguf", "D-Q8_0.GGUF", "mmproj-F16.gguf", "sha256-0a1b"):
        (tmp_path / name).write_bytes(tiny_ggufs.drafter.read_bytes())
    (tmp_path / "config.json").write_text("not even JSON")
    assert [place.rpartition("/")[2] for place in open_model(str(tmp_path)).siblings] == [
        "D-Q8_0.GGUF",
        "d-Q4_K_M.gguf",
    ]
    assert open_model(str(tmp_path / "sha256-0a1b")).is_gguf
    (tmp_path / "config.json").unlink()
    make_drafter(tmp_path)
    assert open_model(str(tmp_path)).weight_files == ["model.safetensors"]


def test_each_uploaded_gguf_is_its_own_checkpoint_without_the_side_files():
    names = ["a-00001-of-00002.gguf", "a-00002-of-00002.gguf", "b.gguf", "config.json", "model.safetensors"]
    for count, expected in ((4, [names[:2], ["b.gguf"]]), (5, [names[:2], ["b.gguf"], names[3:]])):
        found, _ = checkpoints_in([Offer(path=f"m/{name}", size=9, fingerprint="") for name in names[:count]])
        assert [[file.name for file in each.files.values()] for each in found] == expected


def test_a_type_that_the_gguf_package_lacks_still_lists_and_is_never_unpacked(lens, tiny_ggufs, tmp_path):
    rows = gguf.quantize(np.ones((64, 64), np.float32), kind := gguf.GGMLQuantizationType.Q4_0)
    name = "blk.0.ffn_up.weight"
    stored = rewritten(tiny_ggufs.drafter, tmp_path / "q4.gguf", tensors={name: (rows, kind)}).read_bytes()
    described = name.encode() + struct.pack("<IQQ", 2, 64, 64)
    (path := tmp_path / "new.gguf").write_bytes(stored.replace(described + b"\x02", described + b"\x4d"))
    (found,) = [each for each in open_model(str(path)).tensors if each.name == name]
    assert (found.dtype, found.size_bytes) == ("TYPE_77", rows.nbytes) and not open_model(str(path)).damage
    pair = [path, "--target", tiny_ggufs.target]
    assert lens("check", *pair, "--json").json["verdicts"]["llamacpp"] == "Unknown: an unknown tensor type"
    for command in (["bench", *pair], ["export", *pair, "-o", tmp_path / "out"]):
        assert "cannot unpack the TYPE_77 tensors" in lens(*command).err
    (newer,) = parsed(start(tensors=1) + tensor(shape=(128,), kind=42) + bytes(64)).tensors
    assert (newer.dtype, newer.size_bytes) == ("Q2_0", 36)
