"""What llama-server can do about thinking with one chat template, as far as its text tells."""

from dataclasses import replace

from llmprofiles.parsing.chat_template import has_thinking, variables_in
from llmprofiles.settings.thinking import TEMPLATE_EFFORT, TEMPLATE_SWITCHES
from llmprofiles.tools.common.tool import Tool


def with_template(tool: Tool, template: str) -> Tool:
    """Return `tool` without the fields for thinking that this template cannot obey."""
    if not has_thinking(template):
        return tool.unable_to_think("the model's chat template has no thinking")
    variables = variables_in(template)
    reasons = {}
    if variables.isdisjoint(TEMPLATE_SWITCHES):
        reasons["reasoning"] = "the model's chat template has no switch for it"
    if TEMPLATE_EFFORT not in variables:
        reasons["reasoning_effort"] = "the model's chat template has no levels of effort"
    return replace(tool.lacking(reasons), thinks=True)
