import os
import random
import struct

import gguf
import pytest
from gguf import GGUFValueType as Type

from llmprofiles.base.errors import ConfigError
from llmprofiles.base.origin import Origin
from llmprofiles.parsing.gguf import BLOCK_SIZES, check_model, is_gguf, read_header
from tests.models.builders import write_gguf


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gguf"


def raw(*entries, version=3, keys=None):
    """Return a GGUF with no tensors, in which each entry has the key `k`."""
    if keys is None:
        keys = len(entries)
    counts = struct.pack("<IQQ", version, 0, keys)
    return b"GGUF" + counts + b"".join(struct.pack("<Q", 1) + b"k" + entry for entry in entries)


def problem_with(path):
    with pytest.raises(ConfigError) as caught:
        check_model(path)
    return caught.value.problems[0]


def test_every_kind_of_value_reads_as_it_was_written(path):
    values = {
        Type.UINT8: 255,
        Type.INT8: -128,
        Type.UINT16: 65535,
        Type.INT16: -2,
        Type.UINT32: 2**32 - 1,
        Type.INT32: -3,
        Type.UINT64: 2**64 - 1,
        Type.INT64: -4,
        Type.FLOAT32: 0.5,
        Type.FLOAT64: 0.6000000238418579,
        Type.BOOL: True,
        Type.STRING: "naïve\n",
    }
    written = {"numbers": [1.5, 2.5]} | {kind.name: (value, kind) for kind, value in values.items()}
    expected = {"general.architecture": "llama"} | {k.name: v for k, v in values.items()}
    assert read_header(write_gguf(path, written)).metadata == expected


@pytest.mark.parametrize("value", [0.6, 0.95, 1.05, 1e-5, 0.1234567, 16777216.0, float("inf")])
def test_a_float32_reads_as_it_was_meant(path, value):
    assert read_header(write_gguf(path, {"x": value})).metadata["x"] == value


def test_the_context_length_is_that_of_the_models_own_architecture(path):
    metadata = {"llama.context_length": 1, "qwen3.context_length": 40960}
    header = read_header(write_gguf(path, metadata, architecture="qwen3"))
    assert (header.context_length, header.chat_template) == (40960, None)
    header = read_header(write_gguf(path, {"tokenizer.chat_template": "{{ x }}"}))
    assert (header.context_length, header.chat_template) == (None, "{{ x }}")


@pytest.mark.parametrize("count", [1, 63, 64, 65, 128, 5000])
def test_a_vocabulary_is_skipped_exactly_whatever_its_tokens_hold(path, count):
    draw = random.Random(count)
    lengths = draw.choices([0, 1, 7, 10, 63, 64, 256, 70_000], [90] * 5 + [2, 1, 0.2], k=count)
    tokens = ["".join(draw.choices("\0\0\1\n\7a", k=length)) for length in lengths]
    header = check_model(write_gguf(path, {"before": 1, "tokens": tokens, "after": 2}))
    assert header.metadata == {"general.architecture": "llama", "before": 1, "after": 2}


def test_a_file_cut_at_any_byte_is_refused(path):
    whole = write_gguf(path, {"tokens": ["ab"] * 70, "x": 1.5}).read_bytes()
    check_model(path)
    for length in reversed(range(4, len(whole))):
        os.truncate(path, length)
        assert problem_with(path).code == "model_truncated"


def test_the_header_of_a_model_that_is_still_downloading_can_be_read(path):
    os.truncate(write_gguf(path, {"x": 1}), path.stat().st_size - 100)
    assert read_header(path).metadata["x"] == 1


def test_tensor_sizes_agree_with_the_gguf_package():
    theirs = gguf.GGML_QUANT_SIZES
    shared = BLOCK_SIZES.keys() & theirs.keys()
    assert len(shared) > 30
    assert {kind: BLOCK_SIZES[kind] for kind in shared} == {kind: theirs[kind] for kind in shared}


@pytest.mark.parametrize(
    ("content", "code", "message"),
    [
        (b"", "model_truncated", "is empty"),
        (b"GGUF", "model_truncated", "is truncated.*; download it again"),
        (b"temperature: 1", "not_gguf", "is not a GGUF model; name a .gguf file"),
        (b"<!DOCTYPE html>", "not_gguf", "is an HTML page"),
        (
            b"version https://git-lfs.github.com/spec/v1",
            "not_gguf",
            "Git LFS pointer.*git lfs pull",
        ),
        (b'\x10\0\0\0\0\0\0\0{"a":1}', "not_gguf", "is a safetensors file"),
        (b"tjgg\3\0\0\0", "not_gguf", "old GGML format"),
        (raw(version=1), "unsupported_gguf", "version 1 GGUF"),
        (raw(version=3 << 24), "unsupported_gguf", "big-endian GGUF"),
        (raw(keys=2**63), "model_corrupt", "corrupt at byte 24.*limit is 100,000"),
        (raw(struct.pack("<I", 13)), "model_corrupt", "unknown type 13"),
        (raw(struct.pack("<IIQ", 9, 9, 1)), "model_corrupt", "unknown type 9"),
        (raw(struct.pack("<IQ", 8, 2**60)), "model_corrupt", "longer than the limit"),
        (raw(struct.pack("<IIQ", 9, 8, 2**60)), "model_corrupt", "longer than the limit"),
        (
            raw(struct.pack("<IIQQQ", 9, 8, 2, 2**64 - 1, 0)),
            "model_corrupt",
            "longer than the limit",
        ),
        (raw(*[struct.pack("<IB", 0, 1)] * 2), "model_corrupt", 'the key "k" is empty or repeated'),
    ],
)
def test_a_bad_file_gets_its_place_its_cause_and_a_fix(path, content, code, message):
    path.write_bytes(content)
    with pytest.raises(ConfigError, match=message) as caught:
        read_header(path, origin=Origin("cli", "--model"))
    assert str(caught.value).startswith(f"--model: {path} ")
    assert caught.value.problems[0].code == code
    assert caught.value.problems[0].hint
    assert is_gguf(path) == content.startswith(b"GGUF")


@pytest.mark.parametrize(
    ("name", "code", "message"),
    [
        ("missing.gguf", "model_not_found", "does not exist"),
        (".", "not_a_file", "a folder"),
        ("pipe", "not_a_file", "not a regular file"),
        ("a\0b", "unreadable_file", "cannot be read"),
    ],
)
def test_what_is_no_file_is_refused_without_waiting_on_it(tmp_path, name, code, message):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ConfigError, match=message) as caught:
        read_header(tmp_path / name)
    assert caught.value.problems[0].code == code


def test_a_split_model_needs_all_its_parts_and_is_named_by_the_first(tmp_path):
    first = write_gguf(tmp_path / "m-00001-of-00002.gguf", {"split.count": 2})
    second = tmp_path / "m-00002-of-00002.gguf"
    missing = problem_with(first)
    assert missing.code == "model_not_found"
    assert second.name in missing.message

    write_gguf(second, {"split.count": 2})
    check_model(first)
    later = problem_with(second)
    assert (later.code, later.hint) == ("not_first_part", f"name {first.name}")

    os.truncate(second, second.stat().st_size - 1)
    truncated = problem_with(first)
    assert truncated.code == "model_truncated"
    assert second.name in truncated.message

    renamed = problem_with(first.rename(tmp_path / "m.gguf"))
    assert renamed.code == "split_model_renamed"
    assert "keep the parts' names" in renamed.hint
