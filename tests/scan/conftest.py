import pytest

from riskscale.scan.kernels import instructions


@pytest.fixture(params=instructions.INSTRUCTIONS, ids=lambda each: each.name)
def instruction_set(request, monkeypatch):
    """Each set of int8 instructions that this processor has, as if it had no other."""
    if request.param not in instructions.available():
        pytest.skip(f"this processor lacks {request.param.name}")
    monkeypatch.setattr(instructions, "available", lambda: (request.param,))
    return request.param
