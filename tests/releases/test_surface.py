"""Programs and flows that were written against a release keep working."""

from pathlib import Path

import pytest

from support.surface import surface

HERE = Path(__file__).parent
RELEASED = list(HERE.glob("*/surface.txt"))


@pytest.fixture(scope="module")
def current():
    return set(surface())


def lines_of(path):
    return set(path.read_text("utf-8").splitlines())


@pytest.mark.parametrize("path", RELEASED, ids=lambda path: path.parent.name)
def test_nothing_that_was_released_is_gone(current, path):
    assert lines_of(path) - current == set()


def test_every_addition_is_listed_as_unreleased(current):
    released = set().union(*map(lines_of, RELEASED))
    assert current - released == lines_of(HERE / "unreleased.txt")
