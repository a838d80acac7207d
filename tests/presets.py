import json

import pytest

from llmprofiles import ConfigError, Resolver
from llmprofiles.tools import hf, kobold, lmstudio, sillytavern, textgen
from llmprofiles.tools.registry import SERVERS


@pytest.fixture
def load(write):
    """Write a file, as text or as JSON, and resolve it as the only profile."""

    def load(reference, content):
        name = reference.partition("#")[0].rpartition(":")[2]
        write(name, json.dumps(content, indent=1) if isinstance(content, dict) else content)
        return Resolver.load(reference, env={}).resolve()

    return load


@pytest.fixture
def refusal(load):
    """The error that a file gets."""

    def refusal(reference, content):
        with pytest.raises(ConfigError) as caught:
            load(reference, content)
        return str(caught.value)

    return refusal


def taken(result):
    """The values that a profile gave, whether it states them or its tool defaults to them."""
    fields = [field for field, entry in result.provenance.items() if entry.layer == "profile"]
    return {field: result.value(field) for field in fields}


def said(result, *kinds):
    """The notices of these kinds. By default, all that are more than information."""
    wanted = (lambda kind: kind in kinds) if kinds else (lambda kind: kind != "info")
    return "\n".join(notice.message for notice in result.notices if wanted(notice.kind))


TOOLS = [
    *(module.TOOL for module in (hf, kobold, lmstudio, sillytavern, textgen)),
    *(SERVERS[kind].tool for kind in ("llama.cpp", "ollama")),
]
