"""Reads a transformers checkpoint of a plain Llama, without torch: config, tokenizer and tensors.

A conversion that drops an option still loads, and then writes subtly wrong text. So every
option must be known here, and anything else is refused.
"""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gguf import TokenType
from numpy.typing import NDArray

from llmprofiles.base.errors import quote

SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "chat_template.jinja",
)
"""These are all the files that are read, besides the weights."""

_SIZE_OPTIONS = (
    "vocab_size",
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "head_dim",
    "max_position_embeddings",
)
_CARRIED_OPTIONS = {
    *_SIZE_OPTIONS,
    "architectures",
    "rms_norm_eps",
    "rope_theta",
    "tie_word_embeddings",
}
# These options change the maths, so each must have the value of a plain Llama.
_PLAIN_VALUES = {
    "model_type": "llama",
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_interleaved": False,
    "rope_type": "default",
    "partial_rotary_factor": 1,
}
# These options are for training, or for other runtimes.
_IRRELEVANT_OPTION = re.compile(
    r"_.*|.*_token_id|.*_dropout|.*_version|unsloth_.*|(torch_)?dtype|initializer_range"
    r"|pretraining_tp|use_cache|is_llama_config|gradient_checkpointing|transformers\.js_config"
)
_TOO_MANY_LAYERS = 1000

# llama.cpp cannot read a pre-tokenizer's description: it has its own code for each, by name.
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
_PRE_TOKENIZERS: dict[str, list[dict[str, Any]]] = {
    "smollm": [{"type": "Digits", "individual_digits": True}, _BYTE_LEVEL],
    "gpt-2": [_BYTE_LEVEL],
}
_REFUSED_BPE_OPTIONS = (
    "dropout",
    "continuing_subword_prefix",
    "end_of_word_suffix",
    "byte_fallback",
    "ignore_merges",
)
_REFUSED_TOKENIZER_SETTINGS = ("add_bos_token", "add_eos_token", "add_prefix_space")
_REFUSED_ADDED_TOKEN_OPTIONS = ("single_word", "lstrip", "rstrip")

_NUMPY_TYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}
_HEADER_LENGTH_BYTES = 8
_LONGEST_HEADER = 100_000_000


class UnconvertibleError(ValueError):
    """The checkpoint is damaged, or has something that the converter would get wrong."""


def _read_json(path: Path, *, required: bool = True) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError:
        if required:
            raise UnconvertibleError(f"it has no {path.name}") from None
        return {}
    except (ValueError, RecursionError):
        content = None
    if not isinstance(content, dict):
        raise UnconvertibleError(f"its {path.name} is not a JSON object")
    return content


def read_config(folder: Path) -> dict[str, Any]:
    """Return config.json, checked, with transformers' defaults filled in."""
    written = _read_json(folder / "config.json")
    if written.get("architectures") != ["LlamaForCausalLM"]:
        architecture = quote(written.get("architectures") or written.get("model_type"))
        reason = f"its architecture is {architecture}, and only LlamaForCausalLM converts"
        raise UnconvertibleError(reason)
    rope_parameters = written.pop("rope_parameters", None) or {}
    written |= rope_parameters
    config = {option: value for option, value in written.items() if value is not None}

    for option, value in config.items():
        is_plain = _PLAIN_VALUES.get(option) == value
        if not (option in _CARRIED_OPTIONS or is_plain or _IRRELEVANT_OPTION.fullmatch(option)):
            raise _refused_option(option, value)

    heads = config["num_attention_heads"]
    config.setdefault("num_key_value_heads", heads)
    config.setdefault("head_dim", config["hidden_size"] // heads)
    config.setdefault("max_position_embeddings", 2048)
    config.setdefault("rms_norm_eps", 1e-6)
    config.setdefault("rope_theta", 10_000)
    config.setdefault("tie_word_embeddings", False)

    for option in _SIZE_OPTIONS:
        if type(config[option]) is not int or not 0 < config[option] < 2**31:
            raise _refused_option(option, config[option])
    if config["num_hidden_layers"] >= _TOO_MANY_LAYERS:
        raise _refused_option("num_hidden_layers", config["num_hidden_layers"])
    return config


def _refused_option(option: str, value: object) -> UnconvertibleError:
    return UnconvertibleError(f"its config.json sets {quote(option)} to {quote(value)}")


def read_generation_config(folder: Path) -> dict[str, Any]:
    return _read_json(folder / "generation_config.json", required=False)


@dataclass(frozen=True, kw_only=True)
class CheckpointTokenizer:
    """A byte-level BPE tokenizer and its chat template, as a GGUF holds them."""

    pre_tokenizer: str
    """This is llama.cpp's name for the way in which text is first split."""
    tokens: list[str]
    token_types: list[int]
    merges: list[str]
    special_ids: dict[str, list[int]]
    """Each of `bos`, `unk`, `pad` and `eos` has its tokens, with the tokenizer's choice first."""
    chat_template: Any
    """It is text, a list of named templates, or None."""


def read_tokenizer(folder: Path, config: dict[str, Any]) -> CheckpointTokenizer:
    tokenizer = _read_json(folder / "tokenizer.json")
    settings = _read_json(folder / "tokenizer_config.json", required=False)
    _check_tokenizer_options(tokenizer, settings)
    tokens, token_types = _read_vocabulary(tokenizer, config["vocab_size"])

    merges = []
    for merge in tokenizer["model"]["merges"]:
        if isinstance(merge, str):
            merges.append(merge)
        else:
            merges.append(" ".join(merge))

    configs = [config, read_generation_config(folder)]
    special_ids = {
        role: _special_ids(role, tokens, settings, configs) for role in ("bos", "unk", "pad", "eos")
    }

    chat_template = settings.get("chat_template") or None
    template_file = folder / "chat_template.jinja"
    if template_file.exists():
        chat_template = template_file.read_text(encoding="utf-8")

    return CheckpointTokenizer(
        pre_tokenizer=_pre_tokenizer_name(tokenizer),
        tokens=tokens,
        token_types=token_types,
        merges=merges,
        special_ids=special_ids,
        chat_template=chat_template,
    )


def _check_tokenizer_options(tokenizer: dict[str, Any], settings: dict[str, Any]) -> None:
    model = tokenizer["model"]
    if model.get("type", "BPE") != "BPE":
        raise UnconvertibleError(f"its tokenizer is of the unknown kind {quote(model['type'])}")
    refused = [option for option in _REFUSED_BPE_OPTIONS if model.get(option)]
    refused += [option for option in _REFUSED_TOKENIZER_SETTINGS if settings.get(option)]
    for option in _REFUSED_ADDED_TOKEN_OPTIONS:
        if any(token.get(option) for token in tokenizer.get("added_tokens", ())):
            refused.append(option)
    if tokenizer.get("normalizer"):
        refused.append("normalizer")
    # A ByteLevel post-processor only adjusts offsets; the others add tokens.
    post_processor = tokenizer.get("post_processor")
    if post_processor and post_processor["type"] != "ByteLevel":
        refused.append("post_processor")
    if refused:
        raise UnconvertibleError(f"its tokenizer is of an unknown kind, with {', '.join(refused)}")


def _pre_tokenizer_name(tokenizer: dict[str, Any]) -> str:
    description = tokenizer.get("pre_tokenizer") or {}
    written_steps = description.get("pretokenizers", [description])
    steps = [{"use_regex": True} | step for step in written_steps]
    for name, known_steps in _PRE_TOKENIZERS.items():
        if len(steps) != len(known_steps):
            continue
        pairs = zip(known_steps, steps, strict=True)
        if all(known_step.items() <= step.items() for known_step, step in pairs):
            return name
    raise UnconvertibleError(f"its tokenizer splits text in an unknown way, {quote(description)}")


def _read_vocabulary(tokenizer: dict[str, Any], size: int) -> tuple[list[str], list[int]]:
    """Return the text and the type of each token, by id."""
    texts = {token_id: text for text, token_id in tokenizer["model"]["vocab"].items()}
    types = dict.fromkeys(texts, TokenType.NORMAL)
    for added in tokenizer.get("added_tokens", ()):
        texts[added["id"]] = added["content"]
        types[added["id"]] = TokenType.CONTROL if added.get("special") else TokenType.USER_DEFINED
    if not max(texts) < size <= 2 * len(texts):
        raise UnconvertibleError(f"its tokenizer has {len(texts)} tokens, and its weights {size}")
    # Weights are often padded to a round size, and llama.cpp wants a token for each row.
    padded_texts = [texts.get(token_id, f"[PAD{token_id}]") for token_id in range(size)]
    padded_types = [int(types.get(token_id, TokenType.UNUSED)) for token_id in range(size)]
    return padded_texts, padded_types


def _special_ids(
    role: str, tokens: list[str], settings: dict[str, Any], configs: list[dict[str, Any]]
) -> list[int]:
    ids: list[Any] = []
    text = settings.get(f"{role}_token")
    if isinstance(text, dict):
        text = text["content"]
    if text in tokens:
        ids.append(tokens.index(text))
    for config in configs:
        value = config.get(f"{role}_token_id")
        if isinstance(value, list):
            ids += value
        else:
            ids.append(value)
    return [
        token_id
        for token_id in dict.fromkeys(ids)
        if token_id is not None and 0 <= token_id < len(tokens)
    ]


@dataclass(frozen=True, kw_only=True)
class StoredTensor:
    """Where one tensor lies in a safetensors file."""

    file: Path
    offset: int
    dtype: str
    shape: tuple[int, ...]

    def load(self) -> NDArray[np.float32]:
        count = math.prod(self.shape)
        values = np.fromfile(self.file, _NUMPY_TYPES[self.dtype], count, offset=self.offset)
        if self.dtype == "BF16":  # It is the upper half of a float32.
            values = np.left_shift(values, 16, dtype=np.uint32).view(np.float32)
        return values.astype(np.float32, copy=False).reshape(self.shape)


def read_tensors(folder: Path) -> dict[str, StoredTensor]:
    """Return every tensor of the checkpoint by name. No weights are loaded yet."""
    tensors: dict[str, StoredTensor] = {}
    for file in sorted(folder.glob("model*.safetensors")):
        tensors |= _read_safetensors_header(file)
    return tensors


def _read_safetensors_header(file: Path) -> dict[str, StoredTensor]:
    file_size = file.stat().st_size
    with file.open("rb") as stream:
        header_length = int.from_bytes(stream.read(_HEADER_LENGTH_BYTES), "little")
        data_start = _HEADER_LENGTH_BYTES + header_length
        if data_start > min(file_size, _LONGEST_HEADER):
            raise UnconvertibleError(f"its {file.name} is not a safetensors file")
        header = json.loads(stream.read(header_length))
    header.pop("__metadata__", None)

    tensors = {}
    for name, entry in header.items():
        dtype = entry["dtype"]
        shape = tuple(entry["shape"])
        begin, end = entry["data_offsets"]
        if dtype not in _NUMPY_TYPES:
            raise UnconvertibleError(f"the tensor {quote(name)} has the type {quote(dtype)}")
        length = math.prod(shape) * np.dtype(_NUMPY_TYPES[dtype]).itemsize
        if begin < 0 or end - begin != length or data_start + end > file_size:
            raise UnconvertibleError(f"its {file.name} is truncated or corrupt")
        tensors[name] = StoredTensor(file=file, offset=data_start + begin, dtype=dtype, shape=shape)
    return tensors
