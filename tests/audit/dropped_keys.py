"""These helpers drop keys from a chat request, and check an audit's verdicts against that truth.

`results` is always one route of the audit's JSON.
"""

import random

from llmprofiles.audit.apis import APIS
from llmprofiles.audit.report import PROBED_FIELDS

DROPPABLE = (
    *(field for field in PROBED_FIELDS if field not in ("reasoning", "n_predict")),
    *APIS["chat"].cap_keys,
)
"""These are the probed fields, with the token cap under each of its spellings."""


def random_names(seed):
    """Return about a third of `DROPPABLE`."""
    generator = random.Random(seed)
    return {name for name in DROPPABLE if generator.random() < 0.35}


def without(names, body):
    """Return a chat request's body without the keys that carry these names."""
    keys = set(names)
    if "json_schema" in keys:
        keys.add("response_format")
    return {key: value for key, value in body.items() if key not in keys}


def verdicts(results):
    """Return each field's verdict, with the token cap under each of its spellings."""
    by_name = results | results["n_predict"]["spellings"]
    return {name: result["verdict"] for name, result in by_name.items()}


def names_with(verdict, results):
    """Return the fields and the spellings that got this verdict."""
    return {name for name, actual in verdicts(results).items() if actual == verdict}


def false_verdicts(dropped, results):
    """Return the verdicts that are wrong for a server that honours all but `dropped`."""
    actual = verdicts(results)
    wrong = {}
    for name in DROPPABLE:
        truth = "ignored" if name in dropped else "honoured"
        if actual[name] not in (truth, "inconclusive"):
            wrong[name] = actual[name]
    return wrong
