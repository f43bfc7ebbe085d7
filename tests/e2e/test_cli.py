"""The command line as a whole."""

import re

import pytest


@pytest.mark.parametrize("user", [False, True])
def test_a_copy_of_the_program_runs_alone(perch, user):
    assert re.match(r"perch version \d+\.\d+", perch("version", user=user).stdout)


def test_a_mistyped_command_gets_a_suggestion(perch):
    assert "did you mean version?" in perch.fails("verison")
