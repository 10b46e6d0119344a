"""The sets of x86 instructions that multiply 8-bit integers, and which of them this processor has."""

from dataclasses import dataclass
from functools import cache

from numba.core import codegen, config

REGISTERS_ACROSS = 2  # The sums of a block take this many registers for each of its probes.


@dataclass(frozen=True)
class Instructions:
    """One instruction multiplies unsigned bytes by signed ones, and adds neighbouring products into a wider lane."""

    name: str
    needs: tuple[set[str], ...]  # LLVM's names for features of a processor. Any one of these sets will do.
    intrinsic: str  # LLVM's name for the instruction.
    register_bits: int
    sum_bits: int  # Of a lane: 32 with VNNI, and 16 without.
    rows: int  # Probes in a block. Their sums take three quarters of the registers, and the operands need the rest.

    @property
    def lanes(self) -> int:
        return self.register_bits // self.sum_bits

    @property
    def columns(self) -> int:
        """Templates in a block."""
        return REGISTERS_ACROSS * self.lanes

    @property
    def depth(self) -> int:
        """How many features one instruction takes of each vector."""
        return self.sum_bits // 8


# The quickest come first.
INSTRUCTIONS = (
    Instructions(
        name="AVX-512 VNNI",
        needs=({"avx512vnni", "avx512bw"},),
        intrinsic="llvm.x86.avx512.vpdpbusd.512",
        register_bits=512,
        sum_bits=32,
        rows=12,
    ),
    Instructions(
        name="AVX-VNNI",
        needs=({"avxvnni"}, {"avx512vnni", "avx512vl"}),
        intrinsic="llvm.x86.avx512.vpdpbusd.256",
        register_bits=256,
        sum_bits=32,
        rows=6,
    ),
    Instructions(
        name="AVX-512",
        needs=({"avx512bw"},),
        intrinsic="llvm.x86.avx512.pmaddubs.w.512",
        register_bits=512,
        sum_bits=16,
        rows=12,
    ),
    Instructions(
        name="AVX2",
        needs=({"avx2"},),
        intrinsic="llvm.x86.avx2.pmadd.ub.sw",
        register_bits=256,
        sum_bits=16,
        rows=6,
    ),
)


def features() -> set[str]:
    """Those of the processor that numba compiles for, which is this one unless ``NUMBA_CPU_FEATURES`` is set."""
    asked = config.CPU_FEATURES  # type: ignore[attr-defined]
    listed = codegen.get_host_cpu_features() if asked is None else asked
    return {feature.removeprefix("+") for feature in listed.split(",") if feature.startswith("+")}


@cache
def available() -> tuple[Instructions, ...]:
    present = features()
    return tuple(each for each in INSTRUCTIONS if any(needed <= present for needed in each.needs))
