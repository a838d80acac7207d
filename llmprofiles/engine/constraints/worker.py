"""The program that a child process runs, for work that may crash or never end.

    worker.py gbnf MODEL    matches GBNF grammars with llama.cpp
    worker.py schema        compiles JSON Schemas, and checks replies against them

An ambiguous grammar can take exponential time and memory inside one C call, which no thread can
interrupt. Compiling a schema can overflow the stack or fill the memory, and checking a reply can
take exponential time inside one regex. Here a timer or a memory limit can end any of them.

Each request on stdin is a pickled dict of keyword arguments, and each reply on stdout is pickled
too. To stay small, this file imports nothing of llmprofiles, and each library only when needed.
"""

import contextlib
import ctypes
import faulthandler
import importlib
import importlib.util
import json
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from typing import IO, Any

GBNF_SECONDS = 5
GBNF_BYTES = 2 << 30
SCHEMA_SECONDS = 1.5
SCHEMA_BYTES = 512 << 20

CANNOT_START = 2
"""The worker exits with this status if it cannot load the model, as Python does for a script."""

UNCHECKED = "could not be checked"
"""A fault starts with these words if the check itself failed."""

PARSER_LIMITS: dict[str, Any] = {
    # An object has an item for each key that may come next, and a schema up to 15,000 values.
    "max_items_in_row": 40_000,
    "step_max_items": 500_000,
    "step_lexer_fuel": 2_000_000,
    # Its cost depends on the vocabulary, which a trial here lacks.
    "precompute_large_lexemes": False,
    "verbose_errors": False,
}
"""llguidance gets these limits both here and in the parent."""

# This is half of what the parent has, which compiles again what passed here.
_SCHEMA_STACK_BYTES = 4 << 20


class _GrammarSamplers:
    """llama.cpp's grammar samplers, each under a number that the parent chooses."""

    def __init__(self, model_path: str, log: IO[bytes]) -> None:
        self._lib = _import_alone("llama_cpp.llama_cpp")
        params = self._lib.llama_model_default_params()
        params.vocab_only = True
        no_devices = ctypes.c_void_p()  # With an empty list, no GPU memory is taken.
        params.devices = ctypes.addressof(no_devices)
        model = self._lib.llama_model_load_from_file(os.fsencode(model_path), params)
        if not model:
            sys.exit(CANNOT_START)
        self._vocabulary = self._lib.llama_model_get_vocab(model)
        self._samplers: dict[int, Any] = {}
        self._log = log

    def answer(
        self, *, number: int, grammar: str | None, tokens: list[int], candidates: bytes
    ) -> bytes | str | None:
        """Start a sampler anew if there is a `grammar`, accept `tokens`, and mask `candidates`.

        Return the masked candidates as bytes, the reason that the grammar was refused as text,
        or None if there is no sampler of that number to go on with.
        """
        with _time_limit(GBNF_SECONDS):
            if grammar is not None and not self._start_sampler(number, grammar):
                self._log.seek(0)
                return self._log.readline(200).decode(errors="replace").strip()
            sampler = self._samplers.get(number)
            if not sampler:
                return None
            for token in tokens:
                self._lib.llama_sampler_accept(sampler, token)
            return self._mask(sampler, candidates)

    def _start_sampler(self, number: int, grammar: str) -> bool:
        self._lib.llama_sampler_free(self._samplers.get(number))
        self._log.seek(0)
        self._log.truncate()
        sampler = self._lib.llama_sampler_init_grammar(self._vocabulary, grammar.encode(), b"root")
        self._samplers[number] = sampler
        return bool(sampler)

    def _mask(self, sampler: Any, candidates: bytes) -> bytes:
        if not candidates:
            return b""
        buffer = bytearray(candidates)
        first = self._lib.llama_token_data.from_buffer(buffer)
        count = len(buffer) // ctypes.sizeof(first)
        array = self._lib.llama_token_data_array(ctypes.pointer(first), count)
        self._lib.llama_sampler_apply(sampler, ctypes.byref(array))
        return bytes(buffer)


def _answer_about_schema(*, task: str, arguments_json: str) -> dict[str, Any]:
    """Run one task, and return its `fault`, which is empty for none, and its CPU `seconds`."""
    tasks: dict[str, Callable[..., str]] = {"compile": _compile, "check": _check}
    arguments = json.loads(arguments_json)
    started = time.process_time()
    fault = tasks[task](*arguments)
    return {"fault": fault[:2000], "seconds": time.process_time() - started}


def _compile(grammar: str) -> str:
    llguidance = _import_alone("llguidance._lib")
    with _time_limit(SCHEMA_SECONDS):
        limits = llguidance.LLParserLimits(**PARSER_LIMITS)
        tokenizer = llguidance.LLTokenizer("byte")
        matcher = llguidance.LLMatcher(tokenizer, grammar, log_level=0, limits=limits)
        if matcher.is_error() or any(matcher.compute_bitmask()):
            return str(matcher.get_error())
        return matcher.get_error() or "Unsatisfiable"


def _check(schema: dict[str, Any], reply: str) -> str:
    from fractions import Fraction

    import jsonschema
    import referencing

    # This works in decimal. jsonschema divides floats, and finds 0.07 no multiple of 0.01.
    def multiple_of(validator: Any, step: float, value: Any, _: object) -> Iterator[Exception]:
        if validator.is_type(value, "number") and Fraction(str(value)) % Fraction(str(step)):
            yield jsonschema.ValidationError(f"{value} is not a multiple of {step}")

    validators: Any = jsonschema.validators
    try:
        with _time_limit(SCHEMA_SECONDS):
            draft = validators.validator_for(schema, jsonschema.Draft202012Validator)
            validator_class = validators.extend(draft, {"multipleOf": multiple_of})
            # With an empty registry, it fetches nothing.
            validator = validator_class(schema, registry=referencing.Registry())
            error = jsonschema.exceptions.best_match(validator.iter_errors(json.loads(reply)))
    except Exception as failure:  # One cause is a schema that refers to itself for ever.
        return f"{UNCHECKED}: {str(failure)[:120]}"
    if error is None:
        return ""
    keyword = error.validator or "the schema"
    fault = f"breaks {keyword} at {error.json_path[:100]}"
    if len(error.message) < 160:
        fault += f": {error.message}"
    return fault


def _import_alone(name: str) -> Any:
    """Import a module without its package's `__init__`, which may triple this process's memory."""
    package = name.partition(".")[0]
    if package not in sys.modules:
        spec = importlib.util.find_spec(package)
        assert spec is not None
        sys.modules[package] = importlib.util.module_from_spec(spec)
    return importlib.import_module(name)


def _limit_memory(most_bytes: int) -> None:
    with contextlib.suppress(ImportError, OSError, ValueError):  # Not every system can.
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (most_bytes, most_bytes))


@contextlib.contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """End the process when the time is up. That needs no GIL, which a regex holds."""
    if sys.platform == "win32":
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            yield
        finally:
            faulthandler.cancel_dump_traceback_later()
    else:
        # This counts CPU time, so that a busy machine fails nothing.
        signal.setitimer(signal.ITIMER_PROF, seconds)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


def _serve(answer: Callable[..., object]) -> None:
    while True:
        try:
            request = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        pickle.dump(answer(**request), sys.stdout.buffer)
        sys.stdout.buffer.flush()


def _serve_grammars(model_path: str) -> None:
    with tempfile.TemporaryFile(buffering=0) as log:
        os.dup2(log.fileno(), sys.stderr.fileno())  # llama.cpp's parser prints its errors there.
        samplers = _GrammarSamplers(model_path, log)
        _limit_memory(GBNF_BYTES)
        _serve(samplers.answer)


def _serve_schemas() -> None:
    _limit_memory(SCHEMA_BYTES)
    threading.stack_size(_SCHEMA_STACK_BYTES)
    thread = threading.Thread(target=_serve, args=(_answer_about_schema,))
    thread.start()
    thread.join()


if __name__ == "__main__":
    if sys.argv[1] == "gbnf":
        _serve_grammars(model_path=sys.argv[2])
    else:
        _serve_schemas()
