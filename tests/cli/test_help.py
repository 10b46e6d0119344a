"""``--help`` starts with two examples that work, and groups the flags."""

import re
import shlex
from dataclasses import replace

import pytest

from riskscale.cli.commands import COMMANDS
from riskscale.cli.flags import command_line_options
from riskscale.cli.help import grouped
from riskscale.cli.parser import parse

every_page = pytest.mark.parametrize("name", ["", *COMMANDS])


@pytest.fixture
def help_of(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")

    def help_of(name):
        with pytest.raises(SystemExit, match="0"):
            parse([*name.split(), "--help"])
        return capsys.readouterr().out

    return help_of


def flags_by_group(text):
    sections = re.findall(r"^(\w[\w ]*):\n(.*?)(?=^\w|\Z)", text, re.MULTILINE | re.DOTALL)
    return {title: re.findall(r"^  (?:-h, )?(--[\w-]+)", body, re.MULTILINE) for title, body in sections}


@every_page
def test_it_starts_with_two_examples_that_parse(name, help_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.toml").touch()
    start = re.match(r"examples:\n  # .+\n  riskscale (.+)\n  # .+\n  riskscale (.+)\n\nusage: ", help_of(name))
    for example in start.groups():
        command, _ = parse(shlex.split(example))
        assert name in ("", command)


@every_page
def test_it_fits_100_columns_in_a_wide_terminal(name, help_of):
    assert max(map(len, help_of(name).splitlines())) <= 100


@pytest.mark.parametrize("name", COMMANDS)
def test_every_flag_is_listed_once(name, help_of):
    listed = [flag for flags in flags_by_group(help_of(name)).values() for flag in flags]
    options = command_line_options(COMMANDS[name]).values()
    expected = {option.flag for option in options if not option.positional} - {"--gates"} | {"--config", "--help"}
    assert sorted(flag for flag in listed if flag != "--lower-is-better") == sorted(expected)


def test_the_flags_of_an_audit_are_grouped_by_purpose(help_of):
    text = help_of("audit")
    groups = flags_by_group(text)
    assert groups["arguments"] == ["--out"]
    assert groups["gates"] == ["--previous", "--baseline"]
    assert {"--higher-is-better", "--lower-is-better"} < set(groups["how to compare"])
    assert list(groups)[-1] == "general"
    assert max(map(len, groups.values())) < 10
    assert "[gates] of a --config file" in text
    assert "[gates]" not in help_of("import")


def test_an_option_without_a_group_is_general():
    new = replace(command_line_options(COMMANDS["audit"])["sizes"], name="brand_new")
    assert grouped([new]) == {"arguments": [], "general": [new]}


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("audit", "INPUT --out DIR"), ("compare", "OLD_DIR NEW_DIR [DIR ...]"), ("fuse", "INPUT ... --out STORE")],
)
def test_an_error_comes_under_one_line_of_usage(name, arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse([name])
    usage, error = capsys.readouterr().err.splitlines()
    assert usage == f"usage: riskscale {name} {arguments} [options]"
    assert "are required" in error
