import struct
from contextlib import contextmanager
from pathlib import Path

import pytest

from llmprofiles import ConfigError, Resolver
from llmprofiles.engine import Runner

CHAT = [{"role": "user", "content": "Please write a Haiku about the sun rising in the morning."}]
STORY = "Once upon a time, there was a"
LOOP = "red fox, blue owl, red fox, blue owl, red fox, blue"
LONG = "The quick brown fox jumps over the lazy dog. " * 40
NO_TRUNCATION = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}


def resolve(**fields):
    return Resolver.load(env={}, cli={"seed": 1} | fields).resolve()


def load(model, f32_cache=False, **fields):
    fields = {"n_threads": 1, "n_ctx": 512} | fields
    return Runner(resolve(model=model, **fields).runtime, f32_cache=f32_cache)


def codes(notices):
    return [notice.code for notice in notices]


@contextmanager
def raises_code(error_class, code):
    """Expect an error with this code. A `ConfigError` must hold just one problem."""
    with pytest.raises(error_class) as caught:
        yield caught
    if error_class is ConfigError:
        assert codes(caught.value.problems) == [code]
    else:
        assert caught.value.code == code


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
    """Make a copy of the model with some bytes of its header replaced."""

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
