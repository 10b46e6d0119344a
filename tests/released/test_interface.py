"""A program written against a release keeps working. Each ``COMMIT.json`` is what ``interface.py`` printed there."""

import json
from pathlib import Path

import pytest
from packaging.version import Version

from tests.released.interface import describe


@pytest.fixture(scope="module")
def now():
    return describe()


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.json")), ids=lambda path: path.stem)
def then(request):
    return json.loads(request.param.read_bytes())


def test_the_version_has_been_raised(then, now):
    """Workers and checkpoints tell one release from another by the version alone."""
    assert Version(now["version"]) > Version(then["version"])


def test_names_stay(then, now):
    assert set(then["names"]) <= set(now["names"])


def test_arguments_keep_their_names_places_and_defaults(then, now):
    def positional(parameters):
        return [name for name, kind in parameters.items() if kind.startswith("POSITIONAL")]

    for function, old in then["functions"].items():
        new = now["functions"][function]
        assert {name: new.get(name) for name in old} == old, function
        assert positional(new)[: len(positional(old))] == positional(old), function
        required = [name for name in new.keys() - old.keys() if "_empty" in new[name] and "VAR_" not in new[name]]
        assert not required, function


def test_what_is_returned_keeps_its_attributes(then, now):
    for function, paths in then["returned"].items():
        assert set(paths) - set(now["returned"][function]) == set(), function


def test_commands_keep_their_flags_and_arguments(then, now):
    for command, old in then["commands"].items():
        new = now["commands"][command]
        assert set(old["flags"]) - set(new["flags"]) == set(), command
        assert new["positional"][: len(old["positional"])] == old["positional"], command
