"""These helpers return what a load or a request is refused for, as data."""

import pytest

from llmprofiles import ConfigError


def problems_of(action, *arguments, **options):
    with pytest.raises(ConfigError) as caught:
        action(*arguments, **options)
    return caught.value.problems


def problem_of(action, *arguments, **options):
    (problem,) = problems_of(action, *arguments, **options)
    return problem
