"""The mutants that cosmic-ray makes of a file, apart from those of type annotations."""

import ast
import difflib
from collections.abc import Iterator
from dataclasses import dataclass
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
    occurrence: int  # Among the places in the file where the operator applies.

    def source(self, tree: Path) -> str:
        return mutate_code((tree / self.file).read_text(), OPERATORS[self.operator], self.occurrence)

    def diff(self, tree: Path) -> str:
        before = (tree / self.file).read_text().splitlines()
        after = self.source(tree).splitlines()
        changes = list(difflib.unified_diff(before, after, n=0))[2:]
        return "\n".join(f"{line[0]} {line[1:].strip()}" for line in changes if line[0] in "+-")

    def statement(self, tree: Path) -> range | None:
        """The lines of the mutated statement, or None if it runs on import, as a constant or a decorator does."""
        nodes = ast.walk(ast.parse((tree / self.file).read_text()))
        bodies = [statement for node in nodes if isinstance(node, ast.FunctionDef) for statement in node.body]
        statements = [node for body in bodies for node in ast.walk(body) if isinstance(node, ast.stmt)]
        spans = [range(node.lineno, node.end_lineno + 1) for node in statements]
        return min((span for span in spans if self.line in span), key=len, default=None)


def mutants_of(tree: Path, file: str) -> Iterator[Mutant]:
    nodes = list(ast_nodes(get_ast((tree / file).read_text())))
    for name, operator in OPERATORS.items():
        places = [(node, start) for node in nodes for start, _ in operator.mutation_positions(node)]
        for occurrence, (node, (line, _)) in enumerate(places):
            if not _is_in_annotation(node):
                yield Mutant(file, line, name, occurrence)


def _is_in_annotation(node: NodeOrLeaf) -> bool:
    while node.parent is not None:
        before = node.get_previous_sibling()
        if before == "->" or (before == ":" and node.parent.type in ("tfpdef", "annassign")):
            return True
        node = node.parent
    return False
