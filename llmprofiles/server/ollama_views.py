"""Models as Ollama's `/api/tags` and `/api/show` describe them."""

import hashlib
from collections.abc import Iterable
from datetime import UTC, datetime

from llmprofiles.core.content import Json
from llmprofiles.server.backends.backend import Backend
from llmprofiles.server.backends.upstream import Upstream
from llmprofiles.server.calls import Call
from llmprofiles.server.views import props_view
from llmprofiles.server.wire import dumps
from llmprofiles.tools.ollama.tool import OPTIONS

RELEASE = "0.24.0"
"""The release of Ollama whose API this is. Clients choose features by it."""

_FAMILY = "unknown"
_DETAILS = {"family": _FAMILY, "families": [_FAMILY]} | dict.fromkeys(
    ("parent_model", "format", "parameter_size", "quantization_level"), ""
)


def tags_view(models: Iterable[Json]) -> Json:
    """`models` are as `/v1/models` lists them."""
    entries = [
        {
            "name": model["id"],
            "model": model["id"],
            "modified_at": datetime.fromtimestamp(model["created"], UTC),
            "size": 0,
            "digest": hashlib.sha256(model["id"].encode()).hexdigest(),  # Lists are keyed by it.
            "details": _DETAILS,
        }
        for model in models
    ]
    return {"models": entries}


async def show_view(backend: Backend, call: Call, *, admin: bool) -> Json:
    props = props_view(call, "current", backend.name, await backend.props(call), admin=admin)
    settings = props["default_generation_settings"]
    values = settings["params"] | {"n_ctx": settings["n_ctx"]}
    size = {f"{_FAMILY}.context_length": values["n_ctx"]} if values["n_ctx"] else {}
    shown = {
        "parameters": _parameters(
            {f: v for f, v in values.items() if f not in call.plan.unsupported}
        ),
        "template": "",
        "details": _DETAILS,
        "model_info": {"general.architecture": _FAMILY} | size,
        "capabilities": _capabilities(backend, call, props),
    }
    if admin and (system := call.resolution.runtime.system_prompt):
        shown["system"] = system
    if isinstance(backend, Upstream):
        shown |= await backend.server.read_card(backend.client.look_up, call.model)
    if not admin and isinstance(details := shown["details"], dict):
        # It names another of the upstream's models, or a path on its machine.
        shown["details"] = details | {"parent_model": ""}
    return shown


def _parameters(values: Json) -> str:
    lines = []
    for field, option in OPTIONS.items():
        if (value := values.get(field)) is not None:
            each = value if isinstance(value, list | tuple) else [value]
            lines += [f"{option:<30} {dumps(one).decode()}" for one in each]
    return "\n".join(lines)


def _capabilities(backend: Backend, call: Call, props: Json) -> list[str]:
    """Clients hide what is not listed, so an upstream has all that it is not known to lack."""
    is_upstream, senses = isinstance(backend, Upstream), props.get("modalities")
    has = {
        "completion": True,
        "tools": is_upstream,
        "vision": senses.get("vision") if isinstance(senses, dict) else is_upstream,
        "thinking": "reasoning" not in call.plan.unsupported,
    }
    return [name for name, is_able in has.items() if is_able]
