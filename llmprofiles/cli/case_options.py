"""`--cases` and the options that go with it, which `run` and `compare` share.

Every command that takes a prompt imports this file, so what acts on them is in `run_cases.py`.
"""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from llmprofiles.base.errors import ConfigError, Problem
from llmprofiles.base.origin import Origin
from llmprofiles.engine.bounds import CACHE_MIB, MOST_PARALLEL, PARALLEL
from llmprofiles.settings.fields import flag_of

UPSTREAM_PARALLEL = 4

_REQUIRED_OPTION = {
    "output": "cases",
    "parallel": "cases",
    "cache_mib": "cases",
    "upstream": "cases",
    "upstream_kind": "upstream",
    "upstream_timeout": "upstream",
}
"""Each of these options works only together with the one that it maps to."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class CaseOptions:
    """The values of the options. One that was not given is None."""

    cases: str
    output: Path | None
    parallel: int | None
    cache_mib: int | None
    upstream: str | None
    upstream_kind: str | None
    upstream_timeout: float | None


def case_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options to a command. It gets them as `cases`, which is None without `--cases`."""

    @click.option(
        "--cases",
        type=click.Path(allow_dash=True, readable=False),
        metavar="FILE",
        help="JSON Lines of prompts and the answers that they expect, in place of one prompt.",
    )
    @click.option(
        "--output",
        "-o",
        type=click.Path(path_type=Path, readable=False, allow_dash=True),
        metavar="FILE",
        help="Writes each case's result here as it comes. The same command resumes it.",
    )
    @click.option(
        "--parallel",
        type=click.IntRange(1, MOST_PARALLEL),
        metavar="N",
        help="How many texts are generated at once. Only 1 gives exactly the text of a single "
        f"run.  [default: {PARALLEL}, or {UPSTREAM_PARALLEL} with --upstream]",
    )
    @click.option(
        "--cache-mib",
        type=click.IntRange(1),
        metavar="N",
        help=f"The most memory for the key-value cache of those texts.  [default: {CACHE_MIB}]",
    )
    @click.option(
        "--upstream",
        metavar="URL",
        help="Runs the cases on this server, with the key in LLMPROF_UPSTREAM_KEY.",
    )
    @click.option(
        "--upstream-kind", metavar="KIND", help="The kind of server that it is, as for serve."
    )
    @click.option(
        "--upstream-timeout",
        type=float,
        metavar="SECONDS",
        help="How long the server may take over one text.",
    )
    @functools.wraps(function)
    def command(*args: Any, **kwargs: Any) -> None:
        values = {field.name: kwargs.pop(field.name) for field in dataclasses.fields(CaseOptions)}
        _check_combination(values)
        options = None
        if values["cases"] is not None:
            options = CaseOptions(**values)
        function(*args, cases=options, **kwargs)

    return command


def missing_option_error(flag: str, required: str) -> ConfigError:
    """Return the error for a flag that was given without another one that it needs."""
    problem = Problem(
        message=f"{flag} works only with {required}",
        origin=Origin("cli", flag),
        hint=f"add {required}, or drop {flag}",
        code="needs_option",
    )
    return ConfigError(problem)


def _check_combination(values: dict[str, Any]) -> None:
    for name, required in _REQUIRED_OPTION.items():
        if values[name] is not None and values[required] is None:
            raise missing_option_error(flag_of(name), flag_of(required))
    if values["upstream"] is not None and values["cache_mib"] is not None:
        problem = Problem(
            message="--cache-mib is for the embedded engine",
            hint="drop it, or drop --upstream",
            code="conflicting_options",
        )
        raise ConfigError(problem)
