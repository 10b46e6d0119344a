"""One screen: what a command that answers with a decision prints, unless it is asked for the details."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from riskscale.options.audit import AuditOptions, DemoOptions, DuplicatesOptions, PredictOptions
from riskscale.result import Answers, Result
from riskscale.text import cautions, decision, groups, running_system, tables
from riskscale.text.layout import Table, as_text

WIDTH = 100
_HEIGHT = 30
_LEAST_LINES_FOR_WARNINGS = 4  # However many sizes and gates were asked for.
_END_OF_SENTENCE = re.compile(r"(?<=\.) (?=[A-Z])")


@dataclass(frozen=True)
class Screen:
    answer: list[str]  # Paragraphs and tables, laid out.
    asked_tables: list[Table]  # They may run past the screen.
    gates: list[str]
    cautions: list[cautions.Caution]
    closing: str

    def body(self, *, with_asked_tables: bool = True) -> str:
        asked_tables = [table for table in self.asked_tables if table.rows and with_asked_tables]
        return as_text([*self.answer, *asked_tables, *filter(None, [wrapped(*self.gates)])]) + "\n"

    def warnings(self, lines_before: int) -> str:
        """Whole, if they fit. If not, the least urgent are cut to a sentence, and then to their codes."""
        text_around = f"{self.body(with_asked_tables=False)}\n{wrapped(self.closing)}"
        room = _HEIGHT - lines_before - len(text_around.splitlines())
        versions = list(_ever_shorter(self.cautions))
        fitting = [text for text in versions if len(text.splitlines()) <= max(room, _LEAST_LINES_FOR_WARNINGS)]
        return fitting[0] if fitting else versions[-1]


def wrapped(*paragraphs: str, keep_paths: bool = False) -> str:
    """A word is broken only if it is wider than the screen, and with ``keep_paths`` never, so that it can be copied."""
    wrapper = textwrap.TextWrapper(
        WIDTH, subsequent_indent="  ", break_long_words=not keep_paths, break_on_hyphens=False
    )
    return "\n".join(wrapper.fill(line) for paragraph in paragraphs for line in paragraph.splitlines())


def _ever_shorter(whole: Sequence[cautions.Caution]) -> Iterator[str]:
    cut = [caution._replace(message=_END_OF_SENTENCE.split(caution.message)[0]) for caution in whole]
    for kept in range(len(whole), -1, -1):
        yield wrapped(*map(_as_warning, [*whole[:kept], *cut[kept:]]))
    for kept in range(len(whole) - 1, -1, -1):
        codes = tuple(dict.fromkeys(code for caution in whole[kept:] for code in caution.codes))
        rest = cautions.Caution(f"There are {len(whole) - kept} more, which --details gives.", codes)
        yield wrapped(*map(_as_warning, [*cut[:kept], rest]))


def _as_warning(caution: cautions.Caution) -> str:
    return f"warning: {caution.message} " + " ".join(f"[{code}]" for code in caution.codes)


def audit(result: Result, options: AuditOptions | DuplicatesOptions) -> Screen:
    asked_tables = tables.asked_for(result, options)
    if not result.returned:  # With an index, the groups are among its own tables.
        asked_tables += [groups.rates(cohorts) for cohorts in result.cohorts]
    closing = f"The audit is in {options.out}; start with report.html. --details prints every table."
    return _screen(result, asked_tables, closing)


def demo(result: Result, options: DemoOptions) -> Screen:
    closing = f"Open {options.out}/report.html. A search for duplicates is in {options.out}/duplicates."
    return _screen(result, [], closing)


def predict(answers: Answers, options: PredictOptions) -> Screen:
    page = "--report FILE writes a page, and" if options.report is None else f"The page is {options.report}."
    return _screen(answers, tables.asked_for(answers, options), f"{page} --details prints every table.")


def _screen(outcome: Result | Answers, asked_tables: list[Table], closing: str) -> Screen:
    answer = [wrapped(*cautions.doubts(outcome), *_what_was_audited(outcome)), the_decision(outcome)]
    if outcome.decision:
        answer.append(_fitted(decision.by_size(outcome, outcome.counts.gallery_size)))
    else:
        answer += [as_text([table]) for table in tables.answers(outcome)[:1]]
    return Screen(
        answer=answer,
        asked_tables=asked_tables,
        gates=tables.gates(outcome.gates, in_brief=True),
        cautions=cautions.cautions(outcome.warnings),
        closing=closing,
    )


def _what_was_audited(outcome: Result | Answers) -> Iterator[str]:
    if outcome.has_mates:
        yield f"{decision.what_was_searched(outcome.counts)}."
    elif isinstance(outcome, Result) and outcome.duplicates:
        yield tables.duplicates_headline(outcome.duplicates, outcome.review)
    else:
        yield f"{outcome.counts.gallery_size:,} records without labels, searched against one another."
    if outcome.returned:
        yield running_system.index_headline(outcome.returned)
    if isinstance(outcome, Result):
        yield running_system.review_progress(outcome.review, outcome.overlap)


def the_decision(outcome: Result | Answers) -> str:
    decided = outcome.decision
    if decided is None:
        return wrapped(decision.FROM_EARLIER_RELEASE)
    return wrapped(
        f"{decision.HEADINGS[decided.verdict].upper()}. {decided.reason}",
        decision.at_threshold(decided),
        decision.workload_sentence(decided.workload),
        decision.trust(outcome, outcome.counts),
    )


def _fitted(table: Table) -> str:
    """Rates near 0 or 1 take many digits. If the table is then too wide, it loses the columns that matter least."""
    for heading in ("", decision.SAFE_AND_MISSES):
        if max(map(len, as_text([table]).splitlines())) > WIDTH:
            table = table.without(heading)
    return as_text([table])
