"""`llmprof serve --check`: what each model and each key resolves to."""

from llmprofiles.base.errors import Notice, printable, quote
from llmprofiles.cli.config_table import config_rows
from llmprofiles.cli.output import paint, print_notices, print_table
from llmprofiles.core.blocks import NO_MODEL
from llmprofiles.server.dry_start import check_model_files, dry_router
from llmprofiles.server.setup import ANYONE, ModelEntry, Setup, UpstreamPlace
from llmprofiles.tools.registry import SERVERS


def print_setup(setup: Setup) -> None:
    """Raises `ConfigError` for what would stop the start."""
    router = dry_router(setup)
    check_model_files(setup)
    notices: list[Notice] = [*setup.notices, *setup.private_notices]
    for entry in setup.entries:
        for caller in (setup.callers or {b"": ANYONE}).values():
            title = _title(entry) + (f", for the key {caller.name}" if caller.name else "")
            if caller.name and caller.admin:
                title += " (admin)"
            if entry.name and not caller.may_use(entry.name):
                print(paint(f"{title}: not allowed", "dim"), end="\n\n")
                continue
            offer = router.offer(entry, place := entry.places[0], caller)
            is_its_own = isinstance(place, UpstreamPlace) and SERVERS[place.kind].runs_its_own_model
            name = entry.model or (None if is_its_own else entry.name)
            resolution = offer.resolver.resolve({"model": name})
            if entry.name and not name and offer.goes_by_model:
                notices.append(_by_its_file(entry.name))
            print(paint(printable(title), "bold"))
            rows = config_rows(resolution) or [[("nothing is set", "dim")]]
            print_table([[("", ""), *row] for row in rows])
            print()
            notices += (notice for notice in resolution.notices if notice.code != NO_MODEL)
    print(paint("The settings load. No upstream was asked, so its own values are not shown.", ""))
    print_notices({notice.message: notice for notice in notices}.values())


def _by_its_file(name: str) -> Notice:
    lead = f"when blocks for {quote(name)} go by the file that its upstream runs, and are not shown"
    return Notice("info", "model", f"{lead}; give it a model to choose the name")


def _title(entry: ModelEntry) -> str:
    places = (
        f"{place.label} ({place.kind})" if isinstance(place, UpstreamPlace) else place.label
        for place in entry.places
    )
    lead = f"{entry.name or 'any model'} on {(', then ' if entry.name else ' or ').join(places)}"
    return f"{lead} as {entry.model}" if entry.model else lead
