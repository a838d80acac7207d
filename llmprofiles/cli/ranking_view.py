"""A ranking as a table in a terminal, and as a page."""

import json
from importlib import metadata
from typing import Any

from llmprofiles.base.errors import Notice
from llmprofiles.base.words import listed
from llmprofiles.cli.named_notices import named_notices
from llmprofiles.cli.output import Cell, paint, print_table
from llmprofiles.cli.reports import render
from llmprofiles.cli.value_text import value_text
from llmprofiles.core.differences import differing_fields
from llmprofiles.evals.ranking import Ranking, Score
from llmprofiles.evals.trial import Trial
from llmprofiles.settings.chain import chain_text

_MOST_NAMED = 5
_HEADINGS = ("", "config", "passed", "rate", "95% interval", "length", "cut short", "")


def verdict(ranking: Ranking) -> str:
    if (best := ranking.best) is None:
        return "No case expects anything, so there is no ranking."
    if not ranking.p_values:
        return f"Only {best} ran, so there is nothing to rank it against."
    if tied := [name for name in ranking.order[1:] if ranking.rank(name) == 1]:
        return (
            f"There is no winner: {best} ties with {_first_few(tied)}, so any choice is by chance."
        )
    if close := ranking.within_chance:
        chances = [f"{name} (p = {ranking.p_values[name]:.2g})" for name in close]
        return f"{best} leads, but its lead over {_first_few(chances)} could be chance."
    return f"{best} is the best, by a clear lead (p = {max(ranking.p_values.values()):.2g})."


def print_ranking(trial: Trial, ranking: Ranking) -> None:
    rows: list[list[Cell]] = [[(heading, "dim") for heading in _HEADINGS]]
    for entry in _entries(trial, ranking):
        keys = ("rank", "name", "passed", "rate", "interval", "length", "cut_short", "note")
        rows.append([(entry[key], "bold" if key == "name" else "") for key in keys])
    print_table(rows)
    print(f"\n{paint(verdict(ranking), '')}")
    if ranking.differing:
        ids = _first_few([str(found.case.id) for found in ranking.disagreements], ranking.differing)
        lead = f"The configs differ on {ranking.differing:,} of {trial.cases.with_expect:,} cases"
        print(paint(f"{lead}: {ids}.", ""))


def report(trial: Trial, ranking: Ranking, notices: list[Notice]) -> str:
    entries = _entries(trial, ranking)
    fields = differing_fields([config.resolution for config in trial.configs])
    resolutions = [entry["resolution"] for entry in entries]
    return render(
        "ranking_report.html",
        names=[entry["name"] for entry in entries],
        model=trial.answerer.describe()["name"] or "",
        version=metadata.version("llmprofiles"),
        cases=trial.cases,
        seeds=trial.seeds,
        verdict=verdict(ranking),
        entries=entries,
        settings=[(f, [value_text(f, found.value(f)) for found in resolutions]) for f in fields],
        chains=[chain_text(found.config) for found in resolutions],
        ranking=ranking,
        prompt_text=_prompt_text,
        expect_text=lambda expect: json.dumps(expect, ensure_ascii=False),
        notices=[notice.message for notice in (*named_notices(trial.notices), *notices)],
    )


def _entries(trial: Trial, ranking: Ranking) -> list[dict[str, Any]]:
    entries = []
    for name in ranking.order:
        for config in trial.configs:
            if trial.ran_as(config.name) == name:
                note = f"same as {name}" if config.name != name else ""
                rank = str(ranking.rank(name)) if ranking.best is not None else ""
                own = {"name": config.name, "resolution": config.resolution}
                entries.append(own | {"rank": rank, "note": note} | _figures(ranking.scores[name]))
    return entries


def _figures(score: Score) -> dict[str, Any]:
    span = score.interval
    return {
        "score": score,
        "passed": f"{score.passed:,}/{score.total:,}",
        "rate": "n/a" if score.rate is None else f"{score.rate:.1%}",
        "interval": f"{span[0]:.0%} to {span[1]:.0%}" if span else "n/a",
        "length": f"{score.length.value or 0:.0f} tokens",
        "cut_short": f"{score.cut_short:,}",
    }


def _first_few(names: list[str], count: int = 0) -> str:
    more = (count or len(names)) - _MOST_NAMED
    return listed([*names[:_MOST_NAMED], f"{more:,} more"] if more > 0 else names)


def _prompt_text(prompt: Any) -> str:
    if isinstance(prompt, str):
        return prompt
    if len(prompt) == 1:
        return str(prompt[0].get("content"))
    return "\n\n".join(f"{message['role']}: {message.get('content')}" for message in prompt)
