"""The names by which Ollama knows one model."""

from llmprofiles.core.conditions import untagged
from llmprofiles.core.content import Json

_DEFAULT_PREFIXES = ("http://", "https://", "registry.ollama.ai/", "library/")


def names_of(asked: str, tags: Json) -> tuple[str, ...]:
    """Return the plain spelling of a name, and each copy that `/api/tags` lists of its model."""
    name = plain_name(asked)
    listed = tags.get("models")
    entries = [entry for entry in listed or () if isinstance(entry, dict) and entry.get("digest")]
    digests = [entry["digest"] for entry in entries if plain_name(str(entry.get("name"))) == name]
    copies = [plain_name(str(entry.get("name"))) for entry in entries if entry["digest"] in digests]
    return tuple(dict.fromkeys([name, *copies]))


def plain_name(name: str) -> str:
    """Leave out all that Ollama does not go by: the case, a digest and each default part."""
    name = name.strip().lower()
    start, _, source = name.rpartition(":")
    if source.strip() == "local":
        name = start or name
    name = name.partition("@")[0]
    for prefix in _DEFAULT_PREFIXES:
        name = name.removeprefix(prefix)
    return untagged(name)
