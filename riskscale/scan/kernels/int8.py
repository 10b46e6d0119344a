"""Matrix products of 8-bit integers, which on many processors are twice as fast as float32.

NumPy has no fast integer product, so ONNX Runtime does it, with a model of a single ``MatMulInteger`` node. Some
processors overflow on large values, and some gain nothing: ``exact_level`` and ``is_fast`` test this one.
"""

import os
import platform
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding as llvm

from riskscale.runtime.cluster import restore_environment

# Without the VNNI instructions, two products are added in 16 bits. That holds 2 × 180 × 90, but not 2 × 254 × 127.
_LEVELS = (127, 90)
_NO_TELEMETRY = "ORT_DISABLE_TELEMETRY"
_CPU_INFO = Path("/proc/cpuinfo")
_loading = threading.Lock()


def _field(number: int, *parts: bytes) -> bytes:
    """A Protocol Buffers field that holds text or a message, of under 128 bytes."""
    return bytes([number << 3 | 2, sum(map(len, parts))]) + b"".join(parts)


def _model() -> bytes:
    """An ONNX model of one node, by the field numbers of onnx.proto. Writing it here spares a large dependency."""

    def tensor(name: bytes, kind: int) -> bytes:
        return _field(1, name) + _field(2, _field(1, bytes([1 << 3, kind])))

    uint8, int8, int32 = 2, 3, 6
    inputs = {b"left": uint8, b"right": int8, b"zero": uint8}
    node = _field(1, *(_field(1, name) for name in inputs), _field(2, b"out"), _field(4, b"MatMulInteger"))
    ends = *(_field(11, tensor(*each)) for each in inputs.items()), _field(12, tensor(b"out", int32))
    ir_version, opset = bytes([1 << 3, 8]), _field(8, bytes([2 << 3, 13]))
    return ir_version + _field(7, node, _field(2, b"product"), *ends) + opset


@cache
def _session() -> Any:
    with _loading:
        # Its own builds would otherwise report their use over the network. It reads this once, as it starts.
        before = {_NO_TELEMETRY: os.environ.get(_NO_TELEMETRY)}
        os.environ[_NO_TELEMETRY] = "1"
        try:
            import onnxruntime

            onnxruntime.disable_telemetry_events()
            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = 1, 3
            return onnxruntime.InferenceSession(_model(), options, providers=["CPUExecutionProvider"])
        finally:
            restore_environment(before)


def product(left: np.ndarray, right: np.ndarray, zero: int, out: np.ndarray) -> np.ndarray:
    """``(left - zero) @ right``, from contiguous uint8 and int8 into contiguous int32."""
    binding = _session().io_binding()
    for name, values in (("left", left), ("right", right), ("zero", np.array(zero, np.uint8))):
        binding.bind_cpu_input(name, values)
    binding.bind_output("out", "cpu", 0, np.int32, out.shape, out.ctypes.data)
    _session().run_with_iobinding(binding)
    return out


@cache
def exact_level() -> int:
    """The greatest magnitude of integers whose products are exact on this processor, or 0 if there is none."""
    signs = np.random.default_rng(0).choice([-1, 1], (2, 48, 200))
    signs[:, 0], signs[:, 1] = 1, -1
    for level in _LEVELS:
        left, right = (level * signs[0] + level).astype(np.uint8), (level * signs[1].T).astype(np.int8, order="C")
        expected = level**2 * signs[0] @ signs[1].T
        # A single row takes another kernel.
        if all(
            np.array_equal(product(left[:n], right, level, np.empty((n, 48), np.int32)), expected[:n]) for n in (1, 48)
        ):
            return level
    return 0


@cache
def is_fast() -> bool:
    """At least twice as fast as float32. With AVX-512 but no VNNI, float32 is nearly as quick."""
    if platform.machine() in ("aarch64", "arm64"):  # LLVM does not report Arm's dot product.
        with suppress(OSError):
            return b"asimddp" in _CPU_INFO.read_bytes().split()
        return platform.system() == "Darwin"  # Every Arm Mac has it.
    has = {name for name, present in llvm.get_host_cpu_features().items() if present}
    return bool(has & {"avx512vnni", "avxvnni"}) or ("avx2" in has and "avx512f" not in has)
