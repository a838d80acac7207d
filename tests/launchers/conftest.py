import pytest

from llmprofiles import ConfigError


@pytest.fixture
def first_problem(load):
    """Write a file that cannot be used as a profile, and return the first problem with it."""

    def first_problem(name, content):
        with pytest.raises(ConfigError) as caught:
            load(name, content)
        return caught.value.problems[0]

    return first_problem
