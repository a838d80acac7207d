"""The `llmprof` command. A subcommand's module is imported only when it runs."""

import importlib
import io
import os
import sys
from collections.abc import Sequence
from typing import Any

import click

from llmprofiles.base.errors import Error, did_you_mean, quote
from llmprofiles.cli.output import exit_status, print_error

COMMANDS = {
    "resolve": "resolve:resolve",
    "explain": "resolve:explain",
    "run": "run:run",
    "chat": "chat:chat",
    "replay": "run:replay",
    "preview": "run:preview",
    "compare": "compare:command",
    "serve": "serve:command",
    "props": "resolve:props",
    "audit": "audit:command",
    "profiles": "profiles:profiles",
    "save": "profiles:save",
    "diff": "diff:diff",
    "check": "check:check",
    "import": "import_:import_",
    "export": "export:export",
    "schema": "resolve:schema",
    "completion": "completion:completion",
}
"""Each command is found at `module:name` in this package. The help lists them in this order."""


class _LazyGroup(click.Group):
    """This group imports its commands on demand, and turns their errors into exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name in COMMANDS:
            return _load_command(name)
        if not ctx.resilient_parsing and not name.startswith("-"):
            hint = did_you_mean(name, COMMANDS) or f"the commands are {', '.join(COMMANDS)}"
            ctx.fail(f"there is no command {quote(name)}; {hint}")
        return None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
        except Error as error:
            print_error(error)
            ctx.exit(exit_status(error))
        except KeyboardInterrupt:
            ctx.exit(130)
        except BrokenPipeError:
            _discard_stdout()
            ctx.exit(0)
        except OSError as error:
            _discard_stdout()
            print_error(Error(error))
            ctx.exit(1)
        return result


def _load_command(name: str) -> click.Command:
    module_name, attribute = COMMANDS[name].split(":")
    module = importlib.import_module(f"{__name__}.{module_name}")
    command: click.Command = getattr(module, attribute)
    if command.help:
        command.short_help = command.help.splitlines()[0]  # click would cut it short.
    return command


def _discard_stdout() -> None:
    """Drop what stdout still holds, which would fail again, and loudly, when Python exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="llmprofiles")
def llmprof() -> None:
    """Sampling settings for language models: what it shows is what runs.

    Built-in defaults, the model, profiles, LLMPROF_* variables, flags and the request resolve,
    in that order, into one config that says where each value came from.
    """


def main(args: Sequence[str] | None = None) -> None:
    """Run the command line, and exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
        # Files and pipes get UTF-8 whatever the locale, and a terminal gets what it can show.
        if not sys.stdout.isatty():
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    llmprof(args, prog_name="llmprof", max_content_width=100)
