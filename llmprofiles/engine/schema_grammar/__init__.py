"""A JSON Schema as a GBNF grammar whose every sentence is valid, or a notice that says why not.

llama-cpp-python has a converter, but its grammars allow invalid JSON (raw newlines in strings,
leading zeros), and it drops numeric bounds and other keywords without a word.
"""

from llmprofiles.engine.schema_grammar.compiler import schema_to_grammar

__all__ = ["schema_to_grammar"]
