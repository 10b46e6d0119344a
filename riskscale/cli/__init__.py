"""The command line: arguments in, a table out, and an exit status."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from io import TextIOWrapper

from riskscale.cli import commands
from riskscale.cli.config import with_job_file
from riskscale.cli.parser import build_parser
from riskscale.errors import InputError

DONE, FAILED, BAD_INPUT, GATE_FAILED = 0, 1, 2, 3


def main(arguments: Sequence[str] | None = None) -> int:
    options = vars(build_parser().parse_args(arguments))
    # Imported only now, so that --help and usage errors need not wait for the numerical libraries.
    from riskscale.cli.progress import show_progress
    from riskscale.cli.runtime import cluster_settings, stopping_on_sigterm

    try:
        options = with_job_file(options.pop("parser"), options)
        with stopping_on_sigterm(), cluster_settings(options), show_progress():
            output = getattr(commands, options.pop("command"))(**options)
    except (InputError, OSError) as error:
        print(f"riskscale: error: {getattr(error, 'with_flags', error)}", file=sys.stderr)
        return BAD_INPUT if isinstance(error, InputError) else FAILED
    except KeyboardInterrupt:
        print("riskscale: stopped. An audit resumes if the same command is run again.", file=sys.stderr)
        return FAILED
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a locale that lacks some id's letters.
    with suppress(BrokenPipeError):
        print(output, flush=True)
    return GATE_FAILED if isinstance(output, commands.FailedAudit) else DONE
