"""Kubernetes manifests: each container of anything that holds a pod."""

import re
from collections.abc import Iterator
from typing import Any

from llmprofiles.launchers.starts import Start, Starter
from llmprofiles.parsing.table import Table, inner, tables
from llmprofiles.parsing.text import error_at
from llmprofiles.parsing.words import DOUBT, Word
from llmprofiles.parsing.yaml_file import load_document
from llmprofiles.parsing.yaml_stream import split_documents
from llmprofiles.tools.common.file_names import is_manifest
from llmprofiles.tools.common.source import Source

MAX_WORKLOADS = 100

_TEMPLATE = re.compile(r"(?:^|: |- ) *+(\{\{)-? *+(?:\.Values|include|if|toYaml)", re.MULTILINE)
_REFERENCE = re.compile(r"\$\$|\$\(([\w.-]++)\)")


def detect(source: Source) -> bool:
    return source.is_document and is_manifest(source.text.content)


def starts(source: Source) -> Iterator[Start]:
    starter = Starter(source.text)
    workloads = [text for text in split_documents(source.text) if "containers" in text.content]
    if len(workloads) > MAX_WORKLOADS:
        message = f"this is past the limit of {MAX_WORKLOADS} documents with containers"
        raise error_at(workloads[MAX_WORKLOADS].span(1), message, "split the file")
    for text in workloads:
        if template := _TEMPLATE.search(text.content):
            message, hint = "this is a template", "import what helm template prints"
            raise error_at(text.span_at(template.start(1), template.end(1)), message, hint)
        for container in _containers(load_document(text)):
            yield from _starts(starter, container)


def _containers(value: Any) -> Iterator[Table]:
    if isinstance(value, Table):
        yield from tables(value, "containers")
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _containers(item)


def _starts(starter: Starter, container: Table) -> list[Start]:
    environment: dict[str, Word] = {}
    for entry in tables(container, "env"):
        for name in starter.listed(entry, "name"):
            outside = Word(f"${name.text}{DOUBT}" if "valueFrom" in entry else "", name.span)
            values = starter.listed(entry, "value")
            environment[name.text] = starter.replaced(
                (*values, outside)[0], _REFERENCE, environment
            )
    unread = [
        name._replace(marked=f"the {kind} {name.text}")
        for entry in tables(container, "envFrom")
        for key, kind in (("configMapRef", "ConfigMap"), ("secretRef", "Secret"))
        for name in starter.listed(inner(entry, key), "name")
    ]
    written = [*starter.listed(container, "command"), *starter.listed(container, "args")]
    words = [starter.replaced(word, _REFERENCE, environment) for word in written]
    title = str(container.get("name") or "") or None
    return starter.starts(words, environment, unread, starter.image(container), title)
