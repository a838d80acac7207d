import struct
from pathlib import Path

import pytest

from llmprofiles import Resolver
from llmprofiles.engine import Runner

CHAT = [{"role": "user", "content": "Please write a Haiku about the sun rising in the morning."}]
STORY = "Once upon a time, there was a"
LOOP = "red fox, blue owl, red fox, blue owl, red fox, blue"
NO_TRUNCATION = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}


def resolve(**fields):
    return Resolver.load(env={}, cli={"seed": 1} | fields).resolve()


def load(model, f32_cache=False, **fields):
    runtime = resolve(model=model, **({"n_threads": 1, "n_ctx": 512} | fields)).runtime
    return Runner(runtime, f32_cache=f32_cache)


@pytest.fixture(scope="package")
def runner(model):
    with load(model) as runner:
        yield runner


@pytest.fixture
def generate(runner):
    def generate(prompt, **fields):
        return runner.generate(prompt, resolve(**fields)).wait()

    return generate


@pytest.fixture
def edited_model(model, tmp_path):
    """A copy of the model with some bytes of its header replaced."""

    def edited_model(old, new):
        data = Path(model).read_bytes()
        assert old in data
        assert len(old) == len(new)
        path = tmp_path / "edited.gguf"
        path.write_bytes(data.replace(old, new, 1))
        return path

    return edited_model


def context_length(tokens):
    return b"llama.context_length" + struct.pack("<II", 4, tokens)


@pytest.fixture
def engine_command(llmprof, model):
    """Run a command that loads the test model."""

    def engine_command(name, *args, **options):
        return llmprof(name, "-m", model, "-t", 1, "-c", 512, *args, **options)

    return engine_command
