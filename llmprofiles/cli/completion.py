"""`llmprof completion`, and what the shell offers for profiles and fields."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from llmprofiles.base.errors import ConfigError, Error
from llmprofiles.base.variables import PREFIX
from llmprofiles.settings.fields import FieldTable, fields_of
from llmprofiles.sources.environment import Environment
from llmprofiles.sources.search import Search

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


@click.command("completion")
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
def command(shell: str) -> None:
    """Print the script that completes commands, profiles and fields.

    Load it with: eval "$(llmprof completion bash)"
    """
    from click.shell_completion import get_completion_class

    root = click.get_current_context().find_root().command
    if (completion := get_completion_class(shell)) is None:
        raise Error(f"this release of click cannot complete in {shell}")
    print(completion(root, {}, "llmprof", "_LLMPROF_COMPLETE").source())


def profile_names(
    ctx: click.Context, param: click.Parameter, typed: str, prefix: str = PREFIX
) -> list["CompletionItem"]:
    """The names that begin with `typed`, or else files. Shells cannot offer both at once."""
    from click.shell_completion import CompletionItem

    try:
        search = Environment(file=ctx.params.get("llmprofiles_env_file"), prefix=prefix).search()
    except ConfigError:  # The command itself will say what is wrong with the env file.
        search = Search()
    names = search.names()
    plain = ((name, "") for name in names if name.isprintable())
    return _starting(typed, plain) or [CompletionItem(typed, type="file")]


def field_names(ctx: click.Context, param: click.Parameter, typed: str) -> list["CompletionItem"]:
    return _starting(typed, ((name, spec.help) for name, spec in fields_of().specs.items()))


def lock_names(
    fields: FieldTable, ctx: click.Context, param: click.Parameter, typed: str
) -> list["CompletionItem"]:
    return _starting(typed, ((name, spec.help) for name, spec in fields.sampling.items()))


def limit_names(
    fields: FieldTable, ctx: click.Context, param: click.Parameter, typed: str
) -> list["CompletionItem"]:
    rules = (
        (f"{name}.{rule}=", spec.help)
        for name, spec in fields.sampling.items()
        for rule in (("max", "min", "allowed") if spec.numeric else ("allowed",))
    )
    return _starting(typed, rules)


def _starting(typed: str, words: Iterable[tuple[str, str]]) -> list["CompletionItem"]:
    from click.shell_completion import CompletionItem

    return [CompletionItem(w, help=text or None) for w, text in words if w.startswith(typed)]
