"""`llmprof export`"""

from pathlib import Path

import click

from llmprofiles.base.errors import LOSSES, ConfigError, Notice, Problem
from llmprofiles.base.files import write_atomically
from llmprofiles.cli.block_views import blocks_taken
from llmprofiles.cli.commands import resolving_command
from llmprofiles.cli.inputs import Inputs
from llmprofiles.cli.output import print_notices
from llmprofiles.cli.writing import emit, is_stdout, output_options, refuse_to_replace
from llmprofiles.core.resolution import Resolution
from llmprofiles.resolver import Resolver
from llmprofiles.settings.model_ref import ModelRef
from llmprofiles.sources import environment_writer, profile_writer
from llmprofiles.tools import registry
from llmprofiles.tools.common.export import ExportTask, Target

TARGETS = {
    "profile": Target("profile", profile_writer.export, keeps_blocks=True),
    "env": Target("env", environment_writer.export),
    **registry.TARGETS,
}


@resolving_command("export")
@click.option(
    "--to",
    "target",
    type=click.Choice(list(TARGETS), case_sensitive=False),
    required=True,
    help="The tool or format to write for.",
)
@click.option("--strict", is_flag=True, help="Fails if a setting or a limit would be lost.")
@output_options
def command(inputs: Inputs, target: str, strict: bool, output: Path | None, force: bool) -> None:
    """Write the config for another tool, and say what is lost."""
    stack = inputs.stack()
    resolver, keeps_blocks = Resolver(stack), TARGETS[target].keeps_blocks
    resolution = (Resolver(stack.only()) if keeps_blocks else resolver).resolve(inputs.request())
    output = None if is_stdout(output) else output
    sources = [path for layer in stack.layers for path in layer.files]
    task = ExportTask(
        resolution, stack.description, output, sources, not inputs.model_defaults, stack
    )
    text, found, side_files = TARGETS[target].export(task)
    notices = [*_own_notices(resolution), *found]
    notices += [] if keeps_blocks else blocks_taken(stack, resolution)
    if strict and (losses := [notice for notice in notices if notice.kind in LOSSES]):
        hint = "change it, or export without --strict"
        raise ConfigError(*(Problem(loss.message, None, loss.field, hint) for loss in losses))
    for path in filter(None, (output, *side_files)):
        refuse_to_replace(path, force)
    for path, content in side_files.items():  # First, so the output never names a missing file.
        write_atomically(path, content)
        notices.append(Notice("info", None, f"{path} is written too, and the export names it"))
    emit(text, output, force)
    print_notices(notices)


def _own_notices(resolution: Resolution) -> list[Notice]:
    """A name such as `llama3.2` is the target's name for a model, and so no missing file."""
    is_theirs = ModelRef.of(resolution.runtime.model).kind == "name"
    return [n for n in resolution.notices if not (is_theirs and n.code == "model_not_at_hand")]
