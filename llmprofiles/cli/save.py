"""`llmprof save`"""

import click

from llmprofiles.cli.commands import resolving_command
from llmprofiles.cli.inputs import Inputs
from llmprofiles.cli.output import print_notices
from llmprofiles.cli.saving import save_profile


@resolving_command("save")
@click.argument("name")
@click.option("--description", metavar="TEXT", help="What the profile is for.")
@click.option(
    "--force", is_flag=True, help="Replaces a profile of that name, but keeps its limits."
)
def command(inputs: Inputs, name: str, description: str | None, force: bool) -> None:
    """Keep the profile and flags given, for --profile NAME."""
    stack = inputs.stack(read_default_model=False)
    resolution = save_profile(name, inputs, stack, inputs.request(), force, description)
    print_notices(resolution.notices)
