"""8-bit weights, through ONNX Runtime."""

import logging
import tempfile
from pathlib import Path

import onnx
from onnx import TensorProto, helper
from onnxruntime.quantization import quantize_dynamic

from rnnlm_cli.export.graph import LOOK_UP, OUTPUT_TABLE


def quantise(graph: onnx.ModelProto, tied: bool) -> onnx.ModelProto:
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.WARNING))  # it gives advice that does not apply here
    try:
        with tempfile.TemporaryDirectory() as folder:
            plain, small = Path(folder) / "plain.onnx", Path(folder) / "small.onnx"
            onnx.save(graph, plain)
            quantize_dynamic(
                plain,
                small,
                op_types_to_quantize=["MatMul", "LSTM"] + ["Gather"] * (not tied),
                per_channel=True,
                reduce_range=True,  # without VNNI, x86 saturates products of full 8-bit weights
            )
            graph = onnx.load(small)
    finally:
        logging.disable(disabled)
    if tied:
        _look_up_in_the_small_table(graph.graph)
    return graph


def _look_up_in_the_small_table(graph: onnx.GraphProto) -> None:
    """The quantiser would keep a second copy of a tied table, which is most of the model."""
    place, node = next((i, node) for i, node in enumerate(graph.node) if node.name == LOOK_UP)
    ids = node.input[1]
    nodes = [
        helper.make_node("Gather", [f"{OUTPUT_TABLE}_quantized", ids], ["bytes"], axis=1),
        helper.make_node("Cast", ["bytes"], ["unscaled"], to=TensorProto.FLOAT),
        helper.make_node("Gather", [f"{OUTPUT_TABLE}_scale", ids], ["scales"]),
        helper.make_node("Mul", ["unscaled", "scales"], [LOOK_UP]),
    ]
    del graph.node[place]
    for node in reversed(nodes):
        graph.node.insert(place, node)
    graph.initializer.remove(next(t for t in graph.initializer if t.name == OUTPUT_TABLE))
