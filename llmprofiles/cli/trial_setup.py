"""From the options of `run --cases` or `compare --cases` to a trial that is ready to run."""

import contextlib
from collections.abc import Iterator
from typing import Any

from llmprofiles import engine
from llmprofiles.base.errors import ConfigError, Notice, Problem
from llmprofiles.base.extras import missing_extra
from llmprofiles.base.origin import Origin
from llmprofiles.cli.case_options import UPSTREAM_PARALLEL, CaseOptions
from llmprofiles.cli.generating import check_one_model, resolve_all
from llmprofiles.cli.inputs import Inputs
from llmprofiles.cli.output import print_notices
from llmprofiles.cli.prompts import GivenPrompt
from llmprofiles.cli.writing import is_stdout
from llmprofiles.core.layer import Setting
from llmprofiles.core.resolution import Resolution
from llmprofiles.engine.bounds import CACHE_MIB, COMPARED_LENGTH, PARALLEL
from llmprofiles.evals.answerer import Answerer, Config
from llmprofiles.evals.case_file import CaseFile
from llmprofiles.evals.embedded import EmbeddedAnswerer
from llmprofiles.evals.results_file import ResultsFile
from llmprofiles.evals.trial import Trial
from llmprofiles.resolver import Resolver
from llmprofiles.sources.stack import wants_model_defaults


@contextlib.contextmanager
def open_trial(
    variants: dict[str, Inputs],
    prompt: GivenPrompt,
    options: CaseOptions,
    seeds: int | None = None,
    *,
    must_expect: bool = False,
) -> Iterator[Trial]:
    with contextlib.ExitStack() as opened:
        cases = opened.enter_context(contextlib.closing(CaseFile(options.cases, prompt.raw)))
        _check_output_is_another_file(options)
        print_notices(cases.notices.values())
        if must_expect and not cases.with_expect:
            message = "no case expects anything, so no config can be the best"
            raise ConfigError(Problem(message, Origin("cli", cases.name), hint='add "expect"'))
        answerer: Answerer
        if options.upstream is None:
            resolutions = resolve_all(variants, prompt.request)
            runner = opened.enter_context(engine.Runner(next(iter(resolutions.values())).runtime))
            parallel = min(options.parallel or PARALLEL, cases.count * len(variants) * (seeds or 1))
            answerer = EmbeddedAnswerer(runner, parallel, options.cache_mib or CACHE_MIB)
        else:
            answerer, resolutions = _upstream(variants, prompt, options)
        print_notices(_idle_options(prompt, options))
        configs = [_config(*named, compares=seeds is not None) for named in resolutions.items()]
        trial = Trial(cases, configs, answerer, seeds)
        for config in configs:
            told = [*prompt.notices(config.resolution), *_no_probabilities(config.resolution)]
            trial.notices[config.name] |= dict.fromkeys(told)
        if options.output and not is_stdout(options.output):
            trial.keep_in(opened.enter_context(contextlib.closing(ResultsFile(options.output))))
        if trial.resumed:
            message = f"{options.output} already holds {trial.resumed:,} of {trial.total:,} texts"
            print_notices([Notice("info", None, message)])
        yield trial


def _check_output_is_another_file(options: CaseOptions) -> None:
    with contextlib.suppress(OSError):
        if options.output and options.output.samefile(options.cases):
            message = f"{options.output} is the file of cases"
            hint = "choose another name for the results"
            raise ConfigError(Problem(message, Origin("cli", "-o"), hint=hint))


def _config(name: str, resolution: Resolution, compares: bool) -> Config:
    changes: dict[str, Any] = {"n_probs": 0} if resolution.config.n_probs else {}
    if compares and resolution.config.n_predict < 0:
        changes["n_predict"] = COMPARED_LENGTH
    return Config(name, resolution, changes)


def _no_probabilities(resolution: Resolution) -> Iterator[Notice]:
    if resolution.config.n_probs:
        yield Notice("no_effect", "n_probs", "n_probs has no effect under --cases")


def _idle_options(prompt: GivenPrompt, options: CaseOptions) -> Iterator[Notice]:
    if (prompt.request or {}).get("n") not in (None, 1):
        message = "n in --request is ignored: for several texts to a case, use compare --seeds"
        yield Notice("unsupported", "n", message)
    if options.cache_mib and options.parallel == 1:
        yield Notice("no_effect", None, "--cache-mib has no effect: --parallel 1 needs no batch")


def _upstream(
    variants: dict[str, Inputs], prompt: GivenPrompt, options: CaseOptions
) -> tuple[Answerer, dict[str, Resolution]]:
    from llmprofiles.sources.server_options import validated, values_of
    from llmprofiles.tools.registry import SERVERS
    from llmprofiles.upstream.client import BlockingClient

    try:
        from llmprofiles.evals.upstream import UpstreamAnswerer, root_url
    except ModuleNotFoundError as error:
        raise missing_extra("--upstream", "serve", error.name) from error

    first = next(iter(variants.values()))
    environment, settings = first.environment(), {}
    for name in ("upstream_kind", "upstream_timeout"):
        if (value := getattr(options, name)) is not None:
            settings[name] = Setting(value, Origin("cli", f"--{name.replace('_', '-')}"))
        elif found := environment.control(name):
            settings[name] = found
    values = values_of({name: validated(name, given) for name, given in settings.items()})
    server, variable = SERVERS[values["upstream_kind"]], f"{first.env_prefix}UPSTREAM_KEY"
    client = BlockingClient(
        root_url(str(options.upstream), server),
        environment.variable(variable),
        key_variable=variable,
        origin=Origin("cli", "--upstream"),
        timeout=values["upstream_timeout"],
    )
    stacks = {name: inputs.stack(read_model_file=False) for name, inputs in variants.items()}
    checked = [Resolver(stack).resolve(prompt.request) for stack in stacks.values()]
    check_one_model(checked, ("model",))
    parallel = options.parallel or UPSTREAM_PARALLEL
    answerer = UpstreamAnswerer(client, server, parallel, prompt.request or {}, prompt.raw)
    model_defaults = first.model_defaults and wants_model_defaults(environment)
    answerer.ask_server(next(iter(stacks.values())), model_defaults)
    return answerer, {name: answerer.resolve(name, stack) for name, stack in stacks.items()}
