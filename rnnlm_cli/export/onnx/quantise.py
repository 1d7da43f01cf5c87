"""8-bit weights, through ONNX Runtime."""

import logging
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

from rnnlm_cli.export.onnx.graph import FOUND_ROWS, LOOK_UP, OUTPUT_TABLE, ROW_TABLE
from rnnlm_cli.storage.files import scratch_folder


def quantise(graph: onnx.ModelProto, tied: bool) -> onnx.ModelProto:
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.WARNING))  # it gives advice that does not apply here
    try:
        with scratch_folder() as folder:
            plain, small = Path(folder) / "plain.onnx", Path(folder) / "small.onnx"
            onnx.save(graph, plain)
            # A tied table is read by a MatMul too, and is dealt with below.
            operators = ["MatMul", "LSTM"] if tied else ["MatMul", "LSTM", "Gather"]
            quantize_dynamic(
                plain,
                small,
                op_types_to_quantize=operators,
                per_channel=True,
                reduce_range=True,  # without VNNI, x86 saturates products of full 8-bit weights
            )
            graph = onnx.load(small)
    finally:
        logging.disable(disabled)
    if tied:
        _look_up_in_the_small_table(graph.graph)
    _shrink_the_rows(graph.graph)
    return graph


def _look_up_in_the_small_table(graph: onnx.GraphProto) -> None:
    """The quantiser would keep a second copy of a tied table, which is most of the model."""
    _gather_bytes(graph, LOOK_UP, OUTPUT_TABLE, axis=1)


def _shrink_the_rows(graph: onnx.GraphProto) -> None:
    """The lookup rows, unless they are packed already, with a scale for each."""
    for table in [tensor for tensor in graph.initializer if tensor.name == ROW_TABLE]:
        rows = numpy_helper.to_array(table).astype(np.float32)
        scales = np.abs(rows).max(1, keepdims=True) / 127 + np.float32(1e-12)
        arrays = {"quantized": np.rint(rows / scales).astype(np.int8), "scale": scales}
        graph.initializer.extend(
            numpy_helper.from_array(array, f"{ROW_TABLE}_{name}") for name, array in arrays.items()
        )
        _gather_bytes(graph, FOUND_ROWS, ROW_TABLE, axis=0)


def _gather_bytes(graph: onnx.GraphProto, name: str, table: str, axis: int) -> None:
    """Make the Gather of that name read the table's 8-bit form, and drop the table."""
    place, node = next((i, node) for i, node in enumerate(graph.node) if node.name == name)
    ids = node.input[1]
    bytes_, unscaled, scales = (f"{name}_{n}" for n in range(3))
    nodes = [
        helper.make_node("Gather", [f"{table}_quantized", ids], [bytes_], axis=axis),
        helper.make_node("Cast", [bytes_], [unscaled], to=TensorProto.FLOAT),
        helper.make_node("Gather", [f"{table}_scale", ids], [scales]),
        helper.make_node("Mul", [unscaled, scales], [name]),
    ]
    del graph.node[place]
    for node in reversed(nodes):
        graph.node.insert(place, node)
    graph.initializer.remove(next(tensor for tensor in graph.initializer if tensor.name == table))
    for info in [info for info in graph.value_info if info.name == name]:
        graph.value_info.remove(info)
