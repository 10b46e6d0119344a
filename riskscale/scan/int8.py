"""Exact products of 8-bit integers, from ONNX Runtime, and whether this processor does them quickly."""

import os
from functools import cache
from typing import Any

import numpy as np
from llvmlite import binding as llvm

# Without VNNI, two products are added in 16 bits, which holds 2 × 180 × 90 but not 2 × 254 × 127.
_LEVELS = (127, 90)


@cache
def _session() -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Its own builds would otherwise report their use over the network.
    import onnxruntime
    from onnx import TensorProto, helper

    onnxruntime.disable_telemetry_events()
    kinds = {"left": TensorProto.UINT8, "right": TensorProto.INT8, "zero": TensorProto.UINT8, "out": TensorProto.INT32}
    *inputs, output = (helper.make_tensor_value_info(name, kind, None) for name, kind in kinds.items())
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", list(kinds)[:3], ["out"])], "product", inputs, [output]
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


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
    """The greatest magnitude whose products come out exactly here, or 0."""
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
    has = {name for name, present in llvm.get_host_cpu_features().items() if present}
    return bool(has & {"avx512vnni", "avxvnni", "dotprod"}) or ("avx2" in has and "avx512f" not in has)
