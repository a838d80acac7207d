"""Writes a checkpoint of a plain Llama, such as SmolLM2, as a GGUF.

A conversion that drops a tensor still loads, and then writes subtly wrong text. So every tensor
must be known here, and any other is refused.
"""

import math
import struct
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from gguf import GGMLQuantizationType
from numpy.typing import NDArray

from llmprofiles.base.errors import quote
from llmprofiles.base.files import atomic_path
from llmprofiles.models.checkpoint import (
    CheckpointTokenizer,
    StoredTensor,
    UnconvertibleError,
    read_config,
    read_generation_config,
    read_tensors,
    read_tokenizer,
)

DEFAULT_QUANT = "Q8_0"
QUANTS = {
    "Q8_0": gguf.LlamaFileType.MOSTLY_Q8_0,
    "F16": gguf.LlamaFileType.MOSTLY_F16,
    "F32": gguf.LlamaFileType.ALL_F32,
}

_GGUF_SAMPLING_KEYS = {
    "temperature": "general.sampling.temp",
    "top_k": "general.sampling.top_k",
    "top_p": "general.sampling.top_p",
    "min_p": "general.sampling.min_p",
    "repetition_penalty": "general.sampling.penalty_repeat",
}
_ERRORS_FROM_MALFORMED_FILES = (
    ArithmeticError,
    AttributeError,
    LookupError,
    TypeError,
    ValueError,
    struct.error,
)


@dataclass(frozen=True, kw_only=True)
class _ExpectedTensor:
    """One tensor that the model must have."""

    checkpoint_name: str
    gguf_name: str
    shape: tuple[int, ...]
    rotary_heads: int = 0
    """It is set only for a tensor that the rotary embedding turns."""


def check_convertible(folder: Path) -> None:
    """Raise `UnconvertibleError` from the small files alone, before any weights are downloaded."""
    with _refusing_malformed_files():
        _writer_with_metadata(folder, read_config(folder), name="", quant=DEFAULT_QUANT)


def convert(
    folder: Path,
    target: Path,
    quant: str = DEFAULT_QUANT,
    progress: Callable[[int, int], object] | None = None,
) -> None:
    """Write the checkpoint in `folder` to `target`, whole or not at all, a tensor at a time.

    `progress` is told how many tensors are done, and how many there are.
    """
    with _refusing_malformed_files():
        config = read_config(folder)
        writer = _writer_with_metadata(folder, config, name=target.stem, quant=quant)
        expected = _expected_tensors(config)
        stored = read_tensors(folder)
        _check_tensors(expected, stored, is_tied=config["tie_word_embeddings"])

    for tensor in expected:
        storage_type = _storage_type(tensor, quant)
        byte_count = math.prod(gguf.quant_shape_to_byte_shape(tensor.shape, storage_type))
        writer.add_tensor_info(
            tensor.gguf_name, tensor.shape, np.dtype(np.float32), byte_count, storage_type
        )

    with atomic_path(target) as scratch_file, closing(writer):
        with _refusing_malformed_files():
            writer.write_header_to_file(scratch_file)
            writer.write_kv_data_to_file()
        writer.write_ti_data_to_file()
        for done, tensor in enumerate(expected, start=1):
            values = stored[tensor.checkpoint_name].load()
            if tensor.rotary_heads:
                values = _interleave(values, tensor.rotary_heads)
            writer.write_tensor_data(gguf.quantize(values, _storage_type(tensor, quant)))
            if progress:
                progress(done, len(expected))


@contextmanager
def _refusing_malformed_files() -> Iterator[None]:
    try:
        yield
    except UnconvertibleError:
        raise
    except _ERRORS_FROM_MALFORMED_FILES as error:
        raise UnconvertibleError(f"its files are malformed ({quote(repr(error))})") from error


def _writer_with_metadata(
    folder: Path, config: dict[str, Any], *, name: str, quant: str
) -> gguf.GGUFWriter:
    writer = gguf.GGUFWriter(None, "llama")
    writer.add_name(name)
    writer.add_file_type(QUANTS[quant])
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(config["head_dim"])
    writer.add_value_length(config["head_dim"])
    writer.add_rope_dimension_count(config["head_dim"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_layer_norm_rms_eps(float(config["rms_norm_eps"]))
    _add_sampling(writer, read_generation_config(folder))
    _add_tokenizer(writer, read_tokenizer(folder, config))
    return writer


def _add_sampling(writer: gguf.GGUFWriter, generation_config: dict[str, Any]) -> None:
    """Keep the maker's sampling values, which become the `model` layer."""
    if generation_config.get("do_sample") is False:
        generation_config = generation_config | {"temperature": 0}
    for option, gguf_key in _GGUF_SAMPLING_KEYS.items():
        value = generation_config.get(option)
        if value is None:
            continue
        if option == "top_k":
            writer.add_int32(gguf_key, int(value))
        else:
            writer.add_float32(gguf_key, float(value))


def _add_tokenizer(writer: gguf.GGUFWriter, tokenizer: CheckpointTokenizer) -> None:
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(tokenizer.pre_tokenizer)
    writer.add_token_list(tokenizer.tokens)
    writer.add_token_types(tokenizer.token_types)
    writer.add_token_merges(tokenizer.merges)
    writer.add_add_bos_token(False)

    end_count = len(tokenizer.special_ids["eos"])
    if not 1 <= end_count <= 3:
        raise UnconvertibleError(f"it has {end_count} end-of-text tokens, and a GGUF has 1 to 3")
    adders_by_role = {
        "bos": [writer.add_bos_token_id],
        "unk": [writer.add_unk_token_id],
        "pad": [writer.add_pad_token_id],
        # llama.cpp ends the text at any of these three.
        "eos": [writer.add_eos_token_id, writer.add_eot_token_id, writer.add_eom_token_id],
    }
    for role, adders in adders_by_role.items():
        for add_id, token_id in zip(adders, tokenizer.special_ids[role], strict=False):
            add_id(token_id)

    if tokenizer.chat_template is not None:
        writer.add_chat_template(tokenizer.chat_template)


def _expected_tensors(config: dict[str, Any]) -> list[_ExpectedTensor]:
    """Return the tensors that a Llama of this size has, in the GGUF's order."""
    width = config["hidden_size"]
    inner_width = config["intermediate_size"]
    vocab_size = config["vocab_size"]
    heads = config["num_attention_heads"]
    kv_heads = config["num_key_value_heads"]
    query_width = heads * config["head_dim"]
    kv_width = kv_heads * config["head_dim"]
    tensors = []

    def expect(source: str, target: str, shape: tuple[int, ...], rotary_heads: int = 0) -> None:
        tensor = _ExpectedTensor(
            checkpoint_name=f"{source}.weight",
            gguf_name=f"{target}.weight",
            shape=shape,
            rotary_heads=rotary_heads,
        )
        tensors.append(tensor)

    expect("model.embed_tokens", "token_embd", (vocab_size, width))
    for number in range(config["num_hidden_layers"]):
        layer = f"model.layers.{number}"
        block = f"blk.{number}"
        expect(f"{layer}.input_layernorm", f"{block}.attn_norm", (width,))
        expect(f"{layer}.self_attn.q_proj", f"{block}.attn_q", (query_width, width), heads)
        expect(f"{layer}.self_attn.k_proj", f"{block}.attn_k", (kv_width, width), kv_heads)
        expect(f"{layer}.self_attn.v_proj", f"{block}.attn_v", (kv_width, width))
        expect(f"{layer}.self_attn.o_proj", f"{block}.attn_output", (width, query_width))
        expect(f"{layer}.post_attention_layernorm", f"{block}.ffn_norm", (width,))
        expect(f"{layer}.mlp.gate_proj", f"{block}.ffn_gate", (inner_width, width))
        expect(f"{layer}.mlp.up_proj", f"{block}.ffn_up", (inner_width, width))
        expect(f"{layer}.mlp.down_proj", f"{block}.ffn_down", (width, inner_width))
    expect("model.norm", "output_norm", (width,))
    if not config["tie_word_embeddings"]:
        expect("lm_head", "output", (vocab_size, width))
    return tensors


def _check_tensors(
    expected: list[_ExpectedTensor], stored: dict[str, StoredTensor], *, is_tied: bool
) -> None:
    expected_names = {tensor.checkpoint_name for tensor in expected}
    for name in stored.keys() - expected_names:
        # Some checkpoints store these two, though both follow from the rest.
        if name.endswith(".rotary_emb.inv_freq") or (is_tied and name == "lm_head.weight"):
            continue
        raise UnconvertibleError(f"it has the unknown tensor {quote(name)}")
    for tensor in expected:
        name = tensor.checkpoint_name
        if name not in stored or stored[name].shape != tensor.shape:
            raise UnconvertibleError(f"it lacks a tensor {quote(name)} of shape {tensor.shape}")


def _storage_type(tensor: _ExpectedTensor, quant: str) -> GGMLQuantizationType:
    if len(tensor.shape) == 1:
        return GGMLQuantizationType.F32
    wanted_type = GGMLQuantizationType[quant]
    block_size, _block_bytes = gguf.GGML_QUANT_SIZES[wanted_type]
    if tensor.shape[-1] % block_size == 0:
        return wanted_type
    return GGMLQuantizationType.F16


def _interleave(values: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Reorder the rows of each head for llama.cpp, which rotates neighbouring rows together.

    transformers rotates each row of a head's first half with its twin in the second half.
    """
    halves = values.reshape(heads, 2, -1, values.shape[-1])
    return halves.transpose(0, 2, 1, 3).reshape(values.shape)
