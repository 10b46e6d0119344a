"""Callers add a hint to an error by its type, so each error must have the type that its message calls for."""

import ast
import pickle
import re
from pathlib import Path

import numpy as np
import pytest

import riskscale
from riskscale.errors import ImportOptionError, InputError, NoSubjectsError, NoSubjectsInFileError

PACKAGE = Path(riskscale.__file__).parent
OF_IMPORT = "(Those are options of 'riskscale import'.)"
DUPLICATES = "use 'riskscale duplicates'."


def words_in(node, constants):
    """All the text in an expression, and in the constants that it names."""
    words = []
    for part in ast.walk(node):
        name = getattr(part, "id", None) or getattr(part, "attr", None)
        if isinstance(part, ast.Constant) and isinstance(part.value, str):
            words.append(part.value)
        elif name in constants:
            words.append(constants[name])
    return " ".join(words)


def test_an_error_of_an_import_is_an_option_error_just_if_it_names_a_flag():
    paths = [*(PACKAGE / "importing").rglob("*.py"), PACKAGE / "inputs" / "names.py"]
    modules = {path: ast.parse(path.read_text()) for path in paths}
    assignments = [node for module in modules.values() for node in module.body if isinstance(node, ast.Assign)]
    constants = {ast.unparse(node.targets[0]): words_in(node.value, {}) for node in assignments}
    kinds = {kind.__name__: kind for kind in (InputError, NoSubjectsError, ImportOptionError, NoSubjectsInFileError)}
    is_right = {}
    for path, module in modules.items():
        for node in ast.walk(module):
            if isinstance(node, ast.Call) and ast.unparse(node.func) in kinds:
                names_a_flag = bool(re.search(r"(^|\s)--", words_in(node, constants)))
                is_option_error = issubclass(kinds[ast.unparse(node.func)], ImportOptionError)
                is_right[f"{path.name}:{node.lineno}"] = names_a_flag == is_option_error
    assert len(is_right) > 100
    assert [place for place, right in is_right.items() if not right] == []


def test_an_error_keeps_its_kinds_and_its_flags_through_a_pickle_and_an_added_sentence():
    error = pickle.loads(pickle.dumps(NoSubjectsInFileError("Pass --labels FILE."))).adding("Or not.")
    assert isinstance(error, NoSubjectsError)
    assert isinstance(error, ImportOptionError)
    assert error.with_flags == "Pass --labels FILE. Or not."


def refusal(audit, source, **options):
    with pytest.raises(InputError) as caught:
        audit(source, **options)
    return caught.value.with_flags


@pytest.mark.parametrize(
    ("content", "options", "hints"),
    [
        (b"probe,gallery,score\na,b,0.5\n", {}, [OF_IMPORT, DUPLICATES]),
        (b"probe,gallery,score\n\xe9,b,0.5\n", {}, [OF_IMPORT]),
        (b"subject,f0,f1\na,0.5,0.1\n", {"higher_is_better": True}, [OF_IMPORT]),
        (b"", {}, []),
    ],
)
def test_an_audit_of_a_file_adds_the_hints_that_apply(audit, content, options, hints):
    Path("my --file.csv").write_bytes(content)
    message = refusal(audit, "my --file.csv", **options)
    assert [hint for hint in (OF_IMPORT, DUPLICATES) if hint in message] == hints


def test_an_audit_of_features_without_subjects_suggests_duplicates(audit):
    np.savez("bare.npz", features=np.eye(3))
    assert refusal(audit, "bare.npz").endswith(DUPLICATES)
    assert refusal(audit, np.eye(3)).endswith(DUPLICATES)
