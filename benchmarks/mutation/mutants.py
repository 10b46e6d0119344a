"""The mutants that cosmic-ray makes of a file, apart from those of type annotations."""

import ast
import difflib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code
from cosmic_ray.plugins import get_operator, operator_names
from parso.tree import NodeOrLeaf

# The two operators that need arguments are left out, as they are by cosmic-ray itself.
OPERATORS = {name: get_operator(name)() for name in operator_names() if not get_operator(name).arguments()}


@dataclass(frozen=True)
class Mutant:
    file: str  # From the root of the tree.
    line: int
    operator: str
    diff: str
    # It puts `text` in place of the file's characters from `start` up to `stop`.
    start: int
    stop: int
    text: str

    def statement(self, tree: Path) -> range | None:
        """The lines of the mutated statement, or None if it runs on import, as a constant or a decorator does."""
        nodes = ast.walk(ast.parse((tree / self.file).read_text()))
        bodies = [statement for node in nodes if isinstance(node, ast.FunctionDef) for statement in node.body]
        statements = [node for body in bodies for node in ast.walk(body) if isinstance(node, ast.stmt)]
        spans = [range(node.lineno, node.end_lineno + 1) for node in statements]
        return min((span for span in spans if self.line in span), key=len, default=None)


@dataclass(frozen=True)
class Site:
    """A place where an operator applies. There are too many to make a mutant of each."""

    file: str
    line: int
    operator: str
    occurrence: int  # Among the operator's sites in the file.

    def mutant(self, tree: Path) -> Mutant:
        before = (tree / self.file).read_text()
        after = mutate_code(before, OPERATORS[self.operator], self.occurrence)
        changes = list(difflib.unified_diff(before.splitlines(), after.splitlines(), n=0))[2:]
        diff = "\n".join(f"{line[0]} {line[1:].strip()}" for line in changes if line[0] in "+-")
        start = _common_length(before, after)
        same_end = _common_length(before[start:][::-1], after[start:][::-1])
        text = after[start : len(after) - same_end]
        return Mutant(self.file, self.line, self.operator, diff, start, len(before) - same_end, text)


def sites_in(tree: Path, file: str) -> Iterator[Site]:
    nodes = list(ast_nodes(get_ast((tree / file).read_text())))
    for name, operator in OPERATORS.items():
        places = [(node, start) for node in nodes for start, _ in operator.mutation_positions(node)]
        for occurrence, (node, (line, _)) in enumerate(places):
            if not _is_in_annotation(node):
                yield Site(file, line, name, occurrence)


def overlap(mutants: list[Mutant]) -> bool:
    pairs = permutations(mutants, 2)
    return any(first.file == second.file and first.start <= second.start <= first.stop for first, second in pairs)


def apply(mutants: list[Mutant], tree: Path) -> None:
    for mutant in sorted(mutants, key=lambda mutant: -mutant.start):
        source = (tree / mutant.file).read_text()
        (tree / mutant.file).write_text(source[: mutant.start] + mutant.text + source[mutant.stop :])


def _common_length(first: str, second: str) -> int:
    shorter = min(len(first), len(second))
    return next((place for place in range(shorter) if first[place] != second[place]), shorter)


def _is_in_annotation(node: NodeOrLeaf) -> bool:
    while node.parent is not None:
        before = node.get_previous_sibling()
        if before == "->" or (before == ":" and node.parent.type in ("tfpdef", "annassign")):
            return True
        node = node.parent
    return False
