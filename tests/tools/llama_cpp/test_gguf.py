"""The table of a GGUF's sampling keys."""

import pytest

from llmprofiles.protocols.ollama import OPTIONS
from llmprofiles.tools.llama_cpp.gguf import sampling_keys
from llmprofiles.tools.llama_cpp.tool import TOOL


@pytest.mark.parametrize(("reader", "fields"), [("llama.cpp", TOOL.keys), ("ollama", OPTIONS)])
def test_each_program_reads_only_keys_for_fields_that_it_has(reader, fields):
    keys = sampling_keys(reader)
    assert keys["general.sampling.temp"] == "temperature"
    assert set(keys.values()) <= fields.keys()


def test_only_ollama_reads_the_presence_penalty():
    assert sampling_keys("ollama")["general.sampling.penalty_present"] == "presence_penalty"
    assert "general.sampling.penalty_present" not in sampling_keys("llama.cpp")
