import platform

import pytest

from riskscale.scan.kernels import int8


@pytest.mark.parametrize(
    ("system", "machine", "features", "fast"),
    [
        ("Linux", "aarch64", "fp asimd crc32 atomics asimdhp asimddp ssbs", True),
        ("Linux", "aarch64", "fp asimd evtstrm crc32 cpuid", False),
        ("Linux", "aarch64", None, False),
        ("Darwin", "arm64", None, True),
    ],
)
def test_int8_is_chosen_on_arm_with_a_dot_product(monkeypatch, tmp_path, system, machine, features, fast):
    if features:
        (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nFeatures\t: {features}\nCPU part\t: 0xd0c\n", "ascii")
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setattr(int8.llvm, "get_host_cpu_features", lambda: {"neon": True, "crc": True, "lse": True})
    monkeypatch.setattr(int8, "_CPU_INFO", tmp_path / "cpuinfo", raising=False)
    assert int8.is_fast.__wrapped__() == fast
