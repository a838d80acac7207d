import gguf
import llama_cpp
import numpy as np
import pytest

from llmprofiles.models.checkpoint import UnconvertibleError
from llmprofiles.models.convert import check_convertible, convert
from llmprofiles.parsing.gguf import check_model
from tests.models.builders import CONFIG, random_weights, safetensors, tokenizer, write_checkpoint

TOKENS = [257, 72, 105, 256, 33, 10, 200, 72]
BPE = tokenizer()["model"]


@pytest.fixture
def converted(tmp_path):
    def run(changes=None, quant="F32"):
        convert(write_checkpoint(tmp_path / "source", changes), tmp_path / "out.gguf", quant)
        return tmp_path / "out.gguf"

    return run


def load(path):
    return llama_cpp.Llama(
        str(path), n_ctx=64, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False
    )


def reference_logits(weights, config):
    """Llama's forward pass as transformers defines it, on the checkpoint's own layout."""
    heads = config["num_attention_heads"]
    count = len(TOKENS)
    size = config["hidden_size"] // heads
    angles = np.outer(range(count), config["rope_theta"] ** (-np.arange(0, size, 2) / size))
    cos = np.tile(np.cos(angles), 2)
    sin = np.tile(np.sin(angles), 2)

    def norm(x, name):
        scale = np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"])
        return x / scale * weights[f"{name}.weight"]

    def project(x, name):
        return x @ weights[f"{name}.weight"].T

    def by_head(x):
        x = x.reshape(count, -1, size).transpose(1, 0, 2)
        return np.repeat(x, heads // len(x), axis=0)

    def rotate(x):
        return x * cos + np.concatenate([-x[..., size // 2 :], x[..., : size // 2]], -1) * sin

    x = weights["model.embed_tokens.weight"][TOKENS]
    for layer in (f"model.layers.{n}" for n in range(config["num_hidden_layers"])):
        h = norm(x, f"{layer}.input_layernorm")
        q, k, v = (by_head(project(h, f"{layer}.self_attn.{part}_proj")) for part in "qkv")
        scores = np.tril(np.exp(rotate(q) @ rotate(k).transpose(0, 2, 1) / size**0.5))
        mixed = (scores / scores.sum(-1, keepdims=True) @ v).transpose(1, 0, 2).reshape(count, -1)
        x = x + project(mixed, f"{layer}.self_attn.o_proj")
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate = project(h, f"{layer}.mlp.gate_proj")
        up = project(h, f"{layer}.mlp.up_proj")
        x = x + project(gate / (1 + np.exp(-gate)) * up, f"{layer}.mlp.down_proj")
    head = "model.embed_tokens" if config["tie_word_embeddings"] else "lm_head"
    return project(norm(x, "model.norm"), head)


@pytest.mark.parametrize(
    ("dtype", "quant", "tied", "tolerance"),
    [
        ("BF16", "F32", False, 0.01),
        ("F16", "F32", True, 0.01),
        ("F32", "F16", False, 0.02),
        ("BF16", "Q8_0", True, 0.2),
    ],
)
def test_the_engine_computes_the_checkpoints_logits(converted, dtype, quant, tied, tolerance):
    config = CONFIG | {"tie_word_embeddings": tied}
    weights = random_weights(config)
    changes = {"config.json": config, "model.safetensors": safetensors(weights, dtype)}
    model = load(converted(changes, quant))
    model.eval(TOKENS)
    expected = reference_logits(weights, config)
    assert expected.std() > 1
    assert np.abs(model.scores[: len(TOKENS)] - expected).max() < tolerance


def test_the_tokenizer_and_template_carry_over(converted):
    model = load(converted())
    assert model.tokenize(b"ab c<think><end>", special=True) == [256, 32, 99, 258, 257]
    assert model.token_eos() == 257
    assert model.metadata["tokenizer.chat_template"] == "{{ messages[0].content }}"


def test_q8_0_keeps_norms_exact_and_rows_that_fill_no_block_at_16_bits(converted):
    types = {t.name: t.tensor_type.name for t in gguf.GGUFReader(converted(quant="Q8_0")).tensors}
    stored = [types[f"blk.0.{name}.weight"] for name in ("attn_q", "attn_norm", "ffn_down")]
    assert stored == ["Q8_0", "F32", "F16"]


def test_a_sharded_checkpoint_converts_to_the_same_bytes(converted, tmp_path):
    whole = converted().read_bytes()
    (tmp_path / "source/model.safetensors").unlink()
    weights = list(random_weights().items())
    shards = {
        "model.safetensors": None,
        "model-00001-of-00002.safetensors": safetensors(dict(weights[5:])),
        "model-00002-of-00002.safetensors": safetensors(dict(weights[:5])),
    }
    assert converted(shards).read_bytes() == whole


def test_newer_layouts_and_the_makers_sampling_values_carry_over(converted):
    rope = {"rope_theta": None, "rope_parameters": {"rope_type": "default", "rope_theta": 7e4}}
    generation = {"temperature": 0.6, "top_k": 20, "eos_token_id": [257, 258]}
    changes = {"config.json": rope, "generation_config.json": generation}
    metadata = check_model(converted(changes | {"chat_template.jinja": b"new"})).metadata
    expected = {
        "llama.rope.freq_base": 7e4,
        "general.sampling.temp": 0.6,
        "general.sampling.top_k": 20,
        "tokenizer.ggml.eot_token_id": 258,
        "tokenizer.chat_template": "new",
    }
    assert {key: metadata[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("file", "change", "named"),
    [
        ("config.json", {"architectures": ["GPT2LMHeadModel"]}, "GPT2LMHeadModel"),
        ("config.json", {"rope_scaling": {"rope_type": "llama3"}}, "rope_scaling"),
        ("config.json", {"rope_parameters": {"rope_type": "yarn"}}, "yarn"),
        ("config.json", {"attention_bias": True}, "attention_bias"),
        ("config.json", {"hidden_act": "gelu"}, "gelu"),
        ("config.json", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("config.json", {"invented_tomorrow": 0}, "invented_tomorrow"),
        ("config.json", {"vocab_size": 100}, "259 tokens"),
        ("config.json", {"num_hidden_layers": 10**9}, "num_hidden_layers"),
        ("config.json", {"hidden_size": None}, "hidden_size"),
        ("config.json", b"<html>", "not a JSON object"),
        ("tokenizer.json", None, "no tokenizer.json"),
        ("tokenizer.json", {"model": BPE | {"type": "Unigram"}}, "Unigram"),
        ("tokenizer.json", {"model": BPE | {"byte_fallback": True}}, "byte_fallback"),
        ("tokenizer.json", {"normalizer": {"type": "NFC"}}, "normalizer"),
        ("tokenizer.json", {"post_processor": {"type": "TemplateProcessing"}}, "post_processor"),
        ("tokenizer.json", {"pre_tokenizer": {"type": "Metaspace"}}, "Metaspace"),
        ("tokenizer_config.json", {"add_bos_token": True}, "add_bos_token"),
        ("generation_config.json", {"eos_token_id": [1, 2, 3]}, "4 end-of-text"),
    ],
)
def test_what_would_be_dropped_is_refused_without_the_weights(tmp_path, file, change, named):
    write_checkpoint(tmp_path, {file: change, "model.safetensors": None})
    with pytest.raises(UnconvertibleError, match=named):
        check_convertible(tmp_path)


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (safetensors(random_weights() | {"model.norm.bias": np.ones(64, "f4")}), "norm.bias"),
        (safetensors(random_weights() | {"model.norm.weight": np.ones(8, "f4")}), r"\(64,\)"),
        (safetensors(random_weights(), "F8_E4M3"), "F8_E4M3"),
        (safetensors(random_weights())[:-1], "truncated"),
        (b"<html></html>", "not a safetensors file"),
    ],
    ids=["extra", "shape", "type", "truncated", "html"],
)
def test_weights_that_do_not_fit_the_config_are_refused(converted, content, named):
    with pytest.raises(UnconvertibleError, match=named):
        converted({"model.safetensors": content})


def test_an_interrupted_conversion_leaves_no_file(tmp_path):
    def interrupt(done, total):
        if done == total - 1:
            raise KeyboardInterrupt

    source = write_checkpoint(tmp_path / "source")
    with pytest.raises(KeyboardInterrupt):
        convert(source, tmp_path / "out.gguf", progress=interrupt)
    assert list(tmp_path.iterdir()) == [source]


def test_the_converted_test_model_talks_sense_and_brings_no_defaults(model):
    question = [{"role": "user", "content": "What is the capital of France?"}]
    reply = load(model).create_chat_completion(question, temperature=0, max_tokens=12)
    assert "Paris" in reply["choices"][0]["message"]["content"]
    assert not any(key.startswith("general.sampling") for key in check_model(model).metadata)
