"""`/props`, `/resolve` and `/v1/models`, as views of the plan that a generation would follow."""

from collections.abc import Mapping
from typing import Any

from llmprofiles.base.errors import HTTPError
from llmprofiles.core.content import Json
from llmprofiles.core.props import SHAPES, Shape, build_props
from llmprofiles.server.calls import Call
from llmprofiles.server.router import Offer
from llmprofiles.settings.frozen import thaw


def read_shape(text: str | None) -> Shape:
    if text is None or text == "current":
        return "current"
    if text == "2024":
        return "2024"
    raise HTTPError(400, f"shape must be {' or '.join(SHAPES)}", "shape")


def props_view(call: Call, shape: Shape, destination: str, extra: Json, *, admin: bool) -> Json:
    """`extra` is what `Backend.props` gives."""
    plan, extra = call.plan, dict(extra)
    props = build_props(call.resolution.base, call.offer.stack.model, shape, folders=False)
    settings = props["default_generation_settings"]
    params = settings.get("params", settings)
    params |= {f: thaw(value) for f, value in plan.config if value != call.resolution.value(f)}
    params |= dict.fromkeys(plan.unknown & call.resolution.fields.sampling.keys())
    params["max_tokens"] = params["n_predict"]
    settings["n_ctx"] = None if "n_ctx" in plan.unknown else extra.pop("n_ctx", settings["n_ctx"])
    if shape == "2024" and "model_path" in extra:
        settings["model"] = extra.pop("model_path")
    view = (
        props
        | extra
        | {
            "provenance": props["provenance"] | _unknown_origins(call),
            "profile": call.offer.name,
            "description": call.offer.stack.description,
            "backend": destination,
            "model_name": call.name,
            "unknown": sorted(plan.unknown),
            "unsupported": list(plan.unsupported),
        }
    )
    view["hidden"] = []
    if not admin:
        _hide_system_prompt(view, call)
    return view


def resolve_view(call: Call, *, admin: bool) -> dict[str, Any]:
    plan = call.plan
    data = plan.resolution.to_dict(folders=False)
    data["sampling"] = {field: thaw(value) for field, value in plan.config}
    for field in plan.unknown:
        data["sampling" if field in data["sampling"] else "runtime"][field] = None
    origins = _unknown_origins(call)
    if "model" in plan.unknown and call.model:
        data["runtime"]["model"] = call.shown_model
        origins["model"]["source"] = "upstream"
    effects = {field: plan.resolution.effect(field)._asdict() for field in data["sampling"]}
    for field, reason in plan.idle.items():
        if effects[field]["acts"] or any(
            n.field == field and n.code == "tool_cannot" for n in call.notices
        ):
            effects[field] = {"acts": False, "reason": reason}
    view = data | {
        "provenance": data["provenance"] | origins,
        "notices": [notice.to_dict() for notice in call.notices],
        "profile": call.offer.name,
        "upstream": call.upstream,
        "unknown": sorted(plan.unknown),
        "effects": effects,
        "hidden": [],
    }
    if not admin:
        _hide_system_prompt(view, call)
    return view


def _hide_system_prompt(view: Json, call: Call) -> None:
    """Take the text out of a view, with the texts that it replaced. Its origin stays."""
    view["provenance"]["system_prompt"]["shadowed"] = []
    if "runtime" in view:
        view["runtime"]["system_prompt"] = None
    if "system_prompt" in view:
        view["system_prompt"] = ""
    if call.resolution.runtime.system_prompt:
        view["hidden"] = ["system_prompt"]


def _unknown_origins(call: Call) -> dict[str, Any]:
    return {f: {"layer": "model", "source": "unknown", "shadowed": []} for f in call.plan.unknown}


def model_entries(offers: Mapping[str, Offer], created: int) -> list[Json]:
    return [
        {
            "id": name,
            "object": "model",
            "created": created,
            "owned_by": "llmprofiles",
            "profile": offer.name,
            "description": offer.stack.description,
        }
        for name, offer in offers.items()
    ]
