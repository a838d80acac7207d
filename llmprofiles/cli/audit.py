"""`llmprof audit`"""

import sys
from collections.abc import Iterator

import click

from llmprofiles.audit.apis import APIS, CAP_KEYS, root_url
from llmprofiles.audit.findings import PROBED
from llmprofiles.audit.run import MOST_PER_ROUTE, audit, most_requests
from llmprofiles.base.errors import ConfigError, Error, Notice, Problem, did_you_mean, quote
from llmprofiles.base.origin import Origin
from llmprofiles.cli.audit_view import Progress, print_report
from llmprofiles.cli.commands import format_option
from llmprofiles.cli.completion import profile_names
from llmprofiles.cli.output import print_json, print_notices
from llmprofiles.cli.repeats import NoticingCommand
from llmprofiles.cli.server_key import key_env_option, key_place, read_key
from llmprofiles.core.layer import Setting
from llmprofiles.settings.fields import fields_of
from llmprofiles.settings.scalars import normal
from llmprofiles.sources.environment import Environment
from llmprofiles.sources.profiles import profile_layers
from llmprofiles.upstream.client import BlockingClient


@click.command("audit", cls=NoticingCommand)
@click.argument("url")
@click.option("-m", "--model", metavar="NAME", help="Needed if the server has several.")
@click.option(
    "--api",
    "apis",
    type=click.Choice(list(APIS), case_sensitive=False),
    multiple=True,
    help="An API to test; may be repeated.  [default: each that answers]",
)
@click.option(
    "--require", metavar="FIELD", multiple=True, help="Fails unless every route honours this."
)
@click.option(
    "-p",
    "--profile",
    "profiles",
    metavar="NAME|FILE",
    multiple=True,
    shell_complete=profile_names,
    help="Requires each field that this profile sets.",
)
@key_env_option
@click.option(
    "--max-requests",
    type=click.IntRange(10),
    metavar="N",
    help=f"Sends no more than this.  [default: {MOST_PER_ROUTE} for each API]",
)
@click.option("--evidence", is_flag=True, help="Prints the evidence of every verdict.")
@format_option("table", "json")
def command(
    url: str,
    model: str | None,
    apis: tuple[str, ...],
    require: tuple[str, ...],
    profiles: tuple[str, ...],
    key_env: str | None,
    max_requests: int | None,
    evidence: bool,
    output_format: str,
) -> None:
    """Find out which settings a server honours, and which it ignores.

    It sends short generations to URL, on each API that the server speaks, and compares the replies.
    """
    required = list(dict.fromkeys([*map(_field, require), *_set_by(profiles)]))
    key = read_key(key_env)
    client = BlockingClient(root_url(url), key, key_variable=key_place(key_env))
    chosen = tuple(dict.fromkeys(apis or APIS))
    most = most_requests(chosen, max_requests)
    print(f"Sending at most {most} short requests to {client.url}", file=sys.stderr)
    unprobed = [name for name in required if name not in (*PROBED, *CAP_KEYS)]
    with Progress(most) as progress:
        report = audit(
            client,
            chosen,
            model=model,
            key=key,
            limit=most,
            unprobed=unprobed,
            progress=progress.show,
        )
    if output_format == "json":
        print_json(report.to_dict())
    else:
        print_report(report, key_env, all_evidence=evidence)
    sys.stdout.flush()
    failures = [
        f"{name} is required, but is {finding.verdict} on {APIS[route].path}: {finding.evidence}"
        for route, name, finding in report.unmet(required)
    ]
    missing = [name for name in apis if name in report.skipped]
    failures += [f"{APIS[name].path} gave no reply: {report.skipped[name]}" for name in missing]
    if failures:
        raise Error("\n       ".join(failures))


def _field(name: str) -> str:
    fields, spelt = fields_of(), normal(name)
    if spelt in CAP_KEYS:
        return spelt
    if (field := fields.spellings.get(spelt)) in fields.sampling:
        return str(field)
    hint = did_you_mean(spelt, fields.sampling) or f"the probed ones are {', '.join(PROBED)}"
    message = f"{quote(name)} is no sampling field"
    raise ConfigError(Problem(message, Origin("cli", "--require"), hint=hint))


def _set_by(profiles: tuple[str, ...]) -> Iterator[str]:
    """In any of their blocks too. A default that another tool's preset implies is not set."""
    if not profiles:
        return
    fields = fields_of()
    references = [Setting(name, Origin("cli", "--profile")) for name in profiles]
    for layer in profile_layers(references, Environment().search(), fields):
        print_notices(layer.notices)
        for field, (_, origin) in layer.settings.items():
            if field not in fields.sampling:
                message = f"{field} ({origin.short}) is no sampling field, so it is not required"
                print_notices([Notice("info", field, message)])
            elif not origin.implied:
                yield field
