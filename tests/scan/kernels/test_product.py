"""No sum of the integer product overflows for codes within the limits, and rounding keeps every vector within them."""

import numpy as np
import pytest

from riskscale.scan.kernels import strips
from riskscale.scan.kernels.codes import MOST_FEATURES, limits_of, probe_layout, quantise, template_layout
from riskscale.scan.kernels.instructions import INSTRUCTIONS
from riskscale.scan.kernels.product import Operands

WIDTHS = [1, 3, 4, 5, 63, 64, 65, 128, 131, 512, 1000]
PROBES, TEMPLATES = 24, 128


def straining(width, seed):
    """Vectors whose codes reach each limit. Each is also there negated, so that the products reach both ends."""
    rng = np.random.default_rng(seed)
    shape = (TEMPLATES // 2, width)
    signs = rng.choice([-1.0, 1.0], shape)
    kinds = [
        np.ones(shape),
        signs,
        signs * (np.arange(width) % 64 < 4),  # Neighbouring codes are the largest.
        signs * (np.arange(width) % 64 < 5),
        rng.normal(size=shape),
        rng.normal(size=shape) ** 5,
        signs * rng.uniform(0.99, 1, shape),  # All round the same way, which lengthens a run.
    ]
    vectors = np.stack(kinds)[np.arange(len(signs)) % len(kinds), np.arange(len(signs))]
    return np.vstack([vectors, -vectors]).astype("f4")


def multiplied(probes, templates, instructions, limits):
    """With units of 1 and no shifts, a score is the total of the runs."""
    operands = Operands(
        INSTRUCTIONS.index(instructions),
        limits.dropped_bits,
        *probe_layout(probes, instructions, limits),
        probe_unit=np.ones(len(probes), "f4"),
        probe_shift=np.zeros(len(probes), "f4"),
        template_codes=template_layout(templates, instructions, limits),
        template_unit=np.ones(len(templates), "f4"),
        template_shift=np.zeros(len(templates), "f4"),
    )
    scores = np.empty((len(probes), len(templates)), "f4")
    for strip, rows in enumerate(np.split(scores, len(probes) // instructions.rows)):
        strips.multiply_strip(operands, strip, rows)
    return scores


@pytest.mark.parametrize("width", [*WIDTHS, MOST_FEATURES])
def test_the_product_is_exact_at_the_limits(instruction_set, width):
    limits = limits_of(instruction_set, width)
    codes = quantise(straining(width, seed=width), width, limits).codes
    found = multiplied(codes[:PROBES], codes, instruction_set, limits)
    whole = codes.astype(np.int64)
    by_run = whole.reshape(len(whole), limits.runs, -1)
    run_products = np.einsum("irk,jrk->ijr", by_run[:PROBES], by_run)
    totals = np.floor(run_products / 2**limits.dropped_bits + 0.5).sum(axis=2)
    np.testing.assert_array_equal(found, totals.astype("f4"))
    lost = totals * 2**limits.dropped_bits - whole[:PROBES] @ whole.T
    assert abs(lost).max() <= limits.runs * limits.run_error

    assert abs(whole).max() == limits.largest_code
    if instruction_set.sum_bits == 16 and width > 4:
        assert run_products.max() > 32_000
        assert run_products.min() < -32_000
    if instruction_set.sum_bits == 16 and width in (128, 512, MOST_FEATURES):
        assert totals.max() > 31_000
        assert totals.min() < -31_000


@pytest.mark.parametrize("instructions", INSTRUCTIONS, ids=lambda each: each.name)
@pytest.mark.parametrize("width", WIDTHS)
def test_codes_keep_the_limits_and_residuals_are_not_understated(instructions, width):
    limits = limits_of(instructions, width)
    vectors = straining(width, seed=0)
    codes, unit, residual = quantise(vectors, width, limits)
    whole = codes.astype(np.int64)
    assert abs(whole).max() <= (90 if instructions.sum_bits == 16 else 127)
    assert (whole**2).reshape(len(whole), limits.runs, -1).sum(axis=2).max() < 2 ** (instructions.sum_bits - 1)
    assert not whole[:, width:].any()
    found = np.linalg.norm(vectors - unit[:, None].astype(float) * whole[:, :width], axis=1)
    assert (found <= residual).all()
    assert (residual < 1.01 * found + 0.01 * unit).all()
