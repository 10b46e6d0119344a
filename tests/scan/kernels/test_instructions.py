"""The instructions follow from the features of the processor."""

import pytest

from riskscale.scan.kernels import instructions


@pytest.mark.parametrize(
    ("features", "names"),
    [
        ("+neon,+dotprod", []),
        ("+sse4.2,+avx,-avx2", []),
        ("+avx2,-avx512bw,-avx512vnni,-avxvnni", ["AVX2"]),
        ("+avx2,+avxvnni", ["AVX-VNNI", "AVX2"]),
        ("+avx2,+avx512f,-avx512bw", ["AVX2"]),
        ("+avx2,+avx512bw,+avx512vl", ["AVX-512", "AVX2"]),
        ("+avx2,+avx512bw,+avx512vl,+avx512vnni", ["AVX-512 VNNI", "AVX-VNNI", "AVX-512", "AVX2"]),
    ],
)
def test_the_quickest_that_the_processor_has_come_first(monkeypatch, features, names):
    monkeypatch.setattr(instructions.config, "CPU_FEATURES", features)
    assert [each.name for each in instructions.available.__wrapped__()] == names
