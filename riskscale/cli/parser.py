"""Make each command's flags from its options, and read the arguments of the command line."""

import re
import sys
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, _ArgumentGroup
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from riskscale.cli.commands import COMMANDS
from riskscale.cli.flags import COMMA_LISTS, PATH_LISTS, READERS, command_line_options
from riskscale.cli.help import ABOUT_GATES, EXAMPLES, GATES, GENERAL, ParserWithExamples, formatter, grouped, usage
from riskscale.cli.job_file import read_job_file
from riskscale.options import Option
from riskscale.options.accepted import OptionKind
from riskscale.version import __version__

_CHOICE_OF_CLUSTER = ("workers", "scheduler")
_SHOWN_ARGUMENTS = 6  # Of those that an error calls unrecognized.


def build_parser() -> ArgumentParser:
    parser = ParserWithExamples(
        prog="riskscale",
        description="Forecast how the accuracy of a biometric search falls as its gallery grows.",
        epilog="Exit status: 0 done, 2 bad input or usage, 3 a gate failed, 1 anything else.",
        formatter_class=formatter,
        allow_abbrev=False,
    )
    parser.examples = EXAMPLES[""]
    parser.add_argument("--version", action="version", version=f"riskscale {__version__}")
    top_menu = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    menus = {"": top_menu}
    for name, command in COMMANDS.items():
        first_word, _, last_word = name.rpartition(" ")  # Only "tbt train" and its like have two words.
        if first_word not in menus:
            group = top_menu.add_parser(
                first_word, help="train, apply or evaluate the threshold balanced transformation"
            )
            menus[first_word] = group.add_subparsers(title="commands", metavar="COMMAND", required=True)
        sentence = f"{command.summary[0].upper()}{command.summary[1:]}."
        options = command_line_options(command).values()
        command_parser = menus[first_word].add_parser(
            last_word,
            help=command.summary,
            usage=usage(options),
            description=sentence,
            formatter_class=formatter,
            argument_default=SUPPRESS,
            allow_abbrev=False,
            add_help=False,  # It would have a group to itself, before all the others.
        )
        command_parser.examples = EXAMPLES[name]
        command_parser.set_defaults(command=name, usage_error=command_parser.error)
        _add_arguments(command_parser, options)
    return parser


def _add_arguments(parser: ArgumentParser, options: Collection[Option]) -> None:
    for title, members in grouped(options).items():
        group = parser.add_argument_group(title, ABOUT_GATES if title == GATES else None)
        for option in members:
            if option.kind is not OptionKind.GATES:  # Only a job file can hold their table.
                _add_argument(group, option)
        if title == GENERAL:
            group.add_argument("--config", metavar="FILE", help="a TOML job file of these options; flags override it")
            group.add_argument("-h", "--help", action="help", help="show this help and exit")


def _add_argument(group: _ArgumentGroup, option: Option) -> None:
    help = option.description.replace("%", "%%")
    if option.positional:
        count = "*" if option.kind in PATH_LISTS else None
        argument = group.add_argument(option.name, nargs=count, metavar=option.metavar, help=help)
        # It may come from a job file, so parse() checks for it once that has been read.
        argument.required = False
    elif option.name == "higher_is_better":
        either = group.add_mutually_exclusive_group()
        either.add_argument("--higher-is-better", action="store_true", help="the scores are similarities")
        either.add_argument("--lower-is-better", action="store_false", dest=option.name, help="they are distances")
    elif option.kind is OptionKind.SWITCH:
        action = BooleanOptionalAction if option.may_be_none else "store_true"
        group.add_argument(option.flag, action=action, help=help)
    elif option.kind in PATH_LISTS:
        group.add_argument(option.flag, action="extend", nargs="+", metavar=option.metavar, help=help)
    else:
        flags = [option.flag, option.alias] if option.alias else [option.flag]
        group.add_argument(*flags, type=READERS.get(option.kind, str), metavar=option.metavar, help=help)


def parse(arguments: Sequence[str]) -> tuple[str, dict[str, object]]:
    """The name of the command, and its options: those of the job file, overridden by the flags."""
    namespace, unknown = build_parser().parse_known_args(_with_negative_values_joined(arguments))
    from_flags = vars(namespace)
    name = from_flags.pop("command")
    usage_error = from_flags.pop("usage_error")
    if unknown:
        usage_error(_about_unknown(unknown))
    job_file = from_flags.pop("config", None)
    options = command_line_options(COMMANDS[name])
    _warn_of_repeats(arguments, options.values())

    from_file = {} if job_file is None else read_job_file(Path(job_file), COMMANDS[name])
    if any(key in from_flags for key in _CHOICE_OF_CLUSTER):  # Either flag overrides both keys of the file.
        from_file = {key: value for key, value in from_file.items() if key not in _CHOICE_OF_CLUSTER}
    given = from_file | from_flags

    absent = [option for option in options.values() if option.is_required and option.name not in given]
    if absent:
        shown = [option.metavar if option.positional else option.flag for option in absent]
        usage_error(f"the following arguments are required: {', '.join(shown)}")
    return name, given


def _about_unknown(arguments: list[str]) -> str:
    """A shell turns a pattern that is not in quotes into many files."""
    shown = " ".join(arguments[:_SHOWN_ARGUMENTS]) + (" ..." if arguments[_SHOWN_ARGUMENTS:] else "")
    are_all_paths = not any(argument.startswith("-") for argument in arguments)
    remedy = ". For several files, give their folder, or a pattern in quotes: 'parts/*.npy'" if are_all_paths else ""
    return f"unrecognized arguments: {shown}{remedy}"


def _with_negative_values_joined(arguments: Sequence[str]) -> list[str]:
    """Before Python 3.14, argparse takes a value such as -0.5,1 for an unknown flag, unless "=" joins it to its own."""
    joined: list[str] = []
    for argument in arguments:
        follows_a_flag = bool(joined) and re.fullmatch(r"--[a-z-]+", joined[-1])
        starts_with_negative_number = re.match(r"-\.?\d", argument)
        if follows_a_flag and starts_with_negative_number:
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    return joined


def _warn_of_repeats(arguments: Sequence[str], options: Iterable[Option]) -> None:
    """A flag that is given again replaces its earlier value, unless it gathers files."""
    kind_of_flag = {option.flag: option.kind for option in options}
    kind_of_flag["--config"] = OptionKind.PATH
    times_given = Counter(argument.partition("=")[0] for argument in arguments)
    for flag, times in times_given.items():
        kind = kind_of_flag.get(flag)
        replaces_its_value = kind is not None and kind is not OptionKind.SWITCH and kind not in PATH_LISTS
        if times > 1 and replaces_its_value:
            takes_commas = kind in COMMA_LISTS or kind is OptionKind.ROLES
            remedy = " To give several values, put commas between them." if takes_commas else ""
            print(f"warning: {flag} is given {times} times, and only the last has any effect.{remedy}", file=sys.stderr)
