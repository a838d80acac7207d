"""The `model_list` of LiteLLM's proxy. Its parameters are defaults, which a request may change."""

from functools import partial

from llmprofiles.base.errors import ConfigError, Problem
from llmprofiles.core.layer import Layer
from llmprofiles.parsing.table import Table, table_at, tables_at
from llmprofiles.settings.scalars import words
from llmprofiles.tools.common.preset import Entry, Preset, entries
from llmprofiles.tools.common.source import Format, Sections, Source
from llmprofiles.tools.common.tool import Tool

TOOL = Tool(title="LiteLLM", keys={})

_PARAMETERS_KEY = "litellm_params"

_NESTING_KEYS = ("extra_body", "options")
"""Each of these parameters holds more parameters, which win over those beside it."""

_ROUTING_KEYS = words("""
    rpm tpm itpm otpm weight order tags timeout stream_timeout request_timeout num_retries
    max_retries max_parallel_requests max_budget budget_duration cooldown_time organization
    base_url base_model custom_llm_provider extra_headers headers ssl_verify drop_params
    allowed_openai_params stream stream_options user metadata keep_alive region_name tenant_id
    client_id client_secret guardrails mock_response merge_reasoning_content_in_choices
""")
_ROUTING_PREFIXES = tuple(
    words("""
        api_ aws_ azure_ vertex_ watsonx_ litellm_ input_cost_ output_cost_ cache_ supports_
        auto_router_ complexity_router_
    """)
)


def detect(source: Source) -> bool:
    """Tell whether a file is the configuration of LiteLLM's proxy."""
    return "model_list" in source.keys and bool(_deployments(source))


def presets(source: Source) -> Sections:
    """Return a preset for each deployment. One whose name is taken gets its number added."""
    deployments = _deployments(source)
    if not deployments:
        problem = Problem(
            message="this has no model_list",
            origin=source.origin,
            hint=f"each entry needs {_PARAMETERS_KEY}",
            code="wrong_format",
        )
        raise ConfigError(problem)

    readers = {}
    for number, deployment in enumerate(deployments, start=1):
        name = str(deployment.get("model_name") or number)
        if name in readers:
            name = f"{name}-{number}"
        readers[name] = partial(_read_deployment, source, deployment)
    return readers


def _deployments(source: Source) -> list[Table]:
    return [table for table in tables_at(source.table, "model_list") if _PARAMETERS_KEY in table]


def _read_deployment(source: Source, deployment: Table) -> Layer:
    preset = Preset(TOOL, source)
    if source.table.get("include"):
        preset.not_read("include", source.table.key_origin("include"))
    for entry in entries(table_at(source.table, "litellm_settings")):
        if preset.fields.spellings.get(entry.name) in preset.fields.sampling:
            reason = f"put it under each model's {_PARAMETERS_KEY}"
            preset.unsupported(entry, reason, code="misplaced_key")

    for entry in _parameters(source, deployment):
        _take_parameter(preset, entry)

    message = (
        f"what {preset.origin.short} leaves out is up to the server behind LiteLLM, "
        "so our own defaults are shown"
    )
    preset.notice("info", None, message, preset.origin, code="defaults_unknown")
    return preset.finish()


def _parameters(source: Source, deployment: Table) -> list[Entry]:
    """Return the parameters that apply to a deployment, in an order in which the last one wins."""
    router_defaults = table_at(table_at(source.table, "router_settings"), "default_litellm_params")
    own_parameters = table_at(deployment, _PARAMETERS_KEY)
    outer = []
    nested = []
    for entry in entries(router_defaults) + entries(own_parameters):
        if entry.name not in _NESTING_KEYS:
            outer.append(entry)
        elif isinstance(entry.value, Table):
            nested += entries(entry.value)
        elif entry.value is not None:
            outer.append(entry)  # It will be reported.
    return outer + nested


def _take_parameter(preset: Preset, entry: Entry) -> None:
    field = preset.fields.spellings.get(entry.name)
    if entry.name == "model":
        preset.set_aside(entry.key, entry.key_origin)
    elif field and str(entry.value).startswith("os.environ/"):
        preset.drop_for_run_time(entry)
    elif field == "n_ctx":
        preset.take(field, entry)
    elif entry.name == "additional_drop_params":
        preset.strips_requests(entry)
    else:
        is_for_sampling = preset.take_from_request(entry)
        is_for_routing = entry.name in _ROUTING_KEYS or entry.name.startswith(_ROUTING_PREFIXES)
        if not is_for_sampling and not is_for_routing:
            preset.unknown(entry, preset.fields.spellings)


PROVIDES = (Format(name="litellm", title="LiteLLM's model list", detect=detect, presets=presets),)
