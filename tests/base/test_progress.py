import sys

import pytest

from llmprofiles.base.progress import progress_bar


def test_a_pipe_gets_no_bar_and_a_plain_line_only_on_request(capsys):
    with progress_bar("Writing", total=2) as bar:
        bar.advance(1)
        bar.update(completed=2, total=3, description="Judging")
    assert capsys.readouterr() == ("", "")
    with progress_bar("Downloading", plain_line=True):
        pass
    assert capsys.readouterr() == ("", "Downloading\n")


@pytest.mark.parametrize(("unit", "shown"), [("", "75%"), ("texts", "3/4"), ("B", "3/4 bytes")])
def test_a_terminal_gets_a_bar_in_the_unit_of_the_work(capsys, monkeypatch, unit, shown):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "1")
    with progress_bar("Writing", unit=unit) as bar:
        bar.update(completed=1, total=4, description="[red]\x07")
        bar.advance(2)
        print("a result")
    output = capsys.readouterr()
    assert output.out == "a result\n"
    assert shown in output.err
    assert "[red]\\x07" in output.err
