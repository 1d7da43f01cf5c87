"""The network, written node by node. Nothing is traced, so no axis can get frozen.

sherpa-onnx hands on just two arrays, h0 and c0. So a model with lookup tables packs its recent
ids into them: each row ends with those ids + 1, newest first, and zeros are a fresh state.
"""

import logging
import math
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic

from rnnlm_cli.arrays import Arrays, Ids
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.network.cells import CELLS
from rnnlm_cli.network.forward import NORM_EPSILON
from rnnlm_cli.network.lookup import UNUSED, remembered_ids
from rnnlm_cli.network.weights import layer_names
from rnnlm_cli.storage.files import scratch_folder

GRAPH_NAME = "rnnlm"
OUTPUT_TABLE, LOOK_UP = "output_table", "look_up"
ROW_TABLE, FOUND_ROWS = "row_table", "found_rows"
_OPSET, _IR_VERSION = 17, 8  # old enough for the runtimes that ship inside apps
# Each cell's operator, the order in which it wants the gates, and its attributes.
_OPERATORS: dict[str, tuple[str, list[int], dict[str, Any]]] = {
    "elman": ("RNN", [0], {}),
    "gru": ("GRU", [1, 0, 2], {"linear_before_reset": 1}),  # keep, reset, proposal
    "lstm": ("LSTM", [0, 3, 1, 2], {}),  # write, read, keep, proposal
}
Port = tuple[str, int, list[int | str]]  # name, element type, shape


class _Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, value: Any, name: str = "") -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, name or f"k{len(self.constants)}"))
        return self.constants[-1].name

    def __call__(self, operator: str, *inputs: Any, out: str = "", **attributes: Any) -> str:
        """Add a node, and name its output. An input that is no name becomes a constant."""
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        out = out or f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [out], name=out, **attributes))
        return out


def build(model: RecurrentModel, form: str) -> onnx.ModelProto:
    """`form` is onnx, sherpa-online or sherpa-offline."""
    op = _Builder()
    settings, tokenizer = model.settings, model.tokenizer
    inputs, outputs = (
        _offline(op, model) if form == "sherpa-offline" else _stateful(op, model, form)
    )
    ports = [[helper.make_tensor_value_info(*port) for port in side] for side in (inputs, outputs)]
    graph = helper.make_graph(op.nodes, GRAPH_NAME, ports[0], ports[1], op.constants)
    made = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION
    )
    facts = {
        "model_type": "rnnlm",
        "version": 1,
        "num_layers": settings.layers,
        "hidden_size": _state_width(model),
        "vocab_size": len(tokenizer),
        "sos_id": model.start(),
        "eos_id": tokenizer.eos,
        "sequence": model.mode,
    }
    helper.set_model_props(made, {name: str(value) for name, value in facts.items()})
    return made


def _state_width(model: RecurrentModel) -> int:
    return model.settings.hidden + remembered_ids(model.settings)


def _stateful(op: _Builder, model: RecurrentModel, form: str) -> tuple[list[Port], list[Port]]:
    settings = model.settings
    parts = [f"{part}0" for part in CELLS[settings.cell].state]
    h = _features(op, model, "x", parts)
    if form == "sherpa-online":
        name, shape = "log_softmax", ["batch", len(model.tokenizer)]
        _softmax(op, model, op("Gather", h, -1, axis=0), name)
        if "c0" not in parts:  # sherpa-onnx passes two states, whatever the cell
            parts.append("c0")
            op("Identity", "c0", out="next_c0")
    else:
        name, shape = "log_probs", ["batch", "time", len(model.tokenizer)]
        _softmax(op, model, op("Transpose", h, perm=[1, 0, 2]), name)
    state: list[int | str] = [settings.layers, "batch", _state_width(model)]
    inputs: list[Port] = [("x", TensorProto.INT64, ["batch", "time"])]
    outputs: list[Port] = [(name, TensorProto.FLOAT, shape)]  # type: ignore[list-item]
    inputs += [(part, TensorProto.FLOAT, state) for part in parts]
    outputs += [(f"next_{part}", TensorProto.FLOAT, state) for part in parts]
    return inputs, outputs


def _offline(op: _Builder, model: RecurrentModel) -> tuple[list[Port], list[Port]]:
    """Zero-padded sentences with neither start nor end, to their summed losses."""
    lengths = op("Unsqueeze", "x_lens", [1])
    start = op("Expand", [[model.start()]], op("Shape", lengths))
    inputs = op("Concat", start, "x", axis=1)
    times = op("Range", 0, op("Gather", op("Shape", inputs), 1), 1)
    padded = op("Concat", "x", start, axis=1)
    targets = op("Where", op("Less", times, lengths), padded, model.tokenizer.eos)
    h = _features(op, model, inputs, [])
    log_probs = _softmax(op, model, op("Transpose", h, perm=[1, 0, 2]))
    picked = op("GatherElements", log_probs, op("Unsqueeze", targets, [2]), axis=2)
    losses = op("Where", op("Greater", times, lengths), 0.0, op("Neg", op("Squeeze", picked, [2])))
    op("ReduceSum", losses, [1], keepdims=0, out="nll")
    return (
        [("x", TensorProto.INT64, ["batch", "time"]), ("x_lens", TensorProto.INT64, ["batch"])],
        [("nll", TensorProto.FLOAT, ["batch"])],
    )


def _features(op: _Builder, model: RecurrentModel, ids: str, parts: list[str]) -> str:
    """`[batch, time]` ids to `[time, batch, width]`. Each part of the state gets its `next_`."""
    weights, is_textbook = model.weights, model.settings.textbook
    # `[width, vocab]`, as a product wants it. A tied model looks its inputs up there too.
    table = op.constant(model.stepper.output_weight.T, OUTPUT_TABLE)
    source = weights["embedding"].T if is_textbook else table
    x = op("Transpose", op("Gather", source, ids, axis=1, out=LOOK_UP), perm=[2, 1, 0])
    if not is_textbook:
        square = op("ReduceMean", op("Mul", x, x), axes=[2])
        x = op("Div", x, op("Sqrt", op("Add", square, NORM_EPSILON)))

    shortcuts = []
    history = None
    if "lookup" in weights:
        rows, history = _looked_up(op, model, ids, parts[:1])
        x = op("Add", x, op("Gather", rows, 0, axis=2))
        shortcuts.append(op("Gather", rows, 1, axis=2))
    if "direct" in weights:
        shortcuts.append(op("MatMul", x, weights["direct"]))
    h, states = _recurrence(op, model, x, parts)
    for part, layers in zip(parts, states, strict=True):
        if history:
            layers = [op("Concat", layer, history, axis=2) for layer in layers]
        op("Concat", *layers, axis=0, out=f"next_{part}")
    if "gain" in weights:
        h = op("Mul", h, weights["gain"])
    if "projection.weight" in weights:
        h = op("MatMul", h, weights["projection.weight"].T)
    return op("Sum", h, *shortcuts) if shortcuts else h


def _looked_up(
    op: _Builder, model: RecurrentModel, ids: str, state: list[str]
) -> tuple[str, str | None]:
    """`[time, batch, 2, width]` sums of rows, and the `[1, batch, order - 1]` next history."""
    order = model.settings.lookup_order
    digits = op("Add", ids, 1)
    back = np.arange(order - 1, -1, -1)
    if state and order > 1:
        places = model.settings.hidden + back[1:]
        before = op("Gather", op("Gather", state[0], 0), places, axis=1)
        digits = op("Concat", op("Cast", before, to=TensorProto.INT64), digits, axis=1)
    elif order > 1:
        digits = op("Pad", digits, [0, order - 1, 0, 0])
    times = op("Unsqueeze", op("Range", 0, op("Gather", op("Shape", ids), 1), 1), [1])
    digits = op("Gather", digits, op("Add", times, back), axis=1)  # [batch, time, order]
    keys = op("CumSum", op("Mul", digits, model.stepper.places), 2)
    keys = op("Where", op("Greater", digits, 0), keys, 0)
    rows = _rows_of(op, keys, model.weights["lookup_keys"])
    summed = _summed(op, model.weights, op("Transpose", rows, perm=[2, 1, 0]))
    if not state or order == 1:
        return summed, None
    history = op("Slice", op("Gather", digits, -1, axis=1), [0], [order - 1], [1])
    return summed, op("Unsqueeze", op("Cast", history, to=TensorProto.FLOAT), [0])


def _summed(op: _Builder, weights: Arrays, rows: str) -> str:
    """`[order, time, batch]` rows to the `[time, batch, 2, width]` halves of their sum."""
    if "lookup_steps" not in weights:
        found = op("Gather", op.constant(weights["lookup"], ROW_TABLE), rows, out=FOUND_ROWS)
        found = op("Cast", found, to=TensorProto.FLOAT)
    else:  # they are in 8 bits already
        multiples = op("Cast", op("Gather", weights["lookup"], rows), to=TensorProto.FLOAT)
        found = op("Mul", multiples, op("Gather", weights["lookup_steps"], rows))
    summed = op("ReduceSum", found, [0], keepdims=0)
    if "spread" in weights:
        summed = op("MatMul", summed, weights["spread"])
    return op("Reshape", summed, [0, 0, 2, -1])


def _rows_of(op: _Builder, keys: str, listed: Ids) -> str:
    """ONNX has no binary search. So find the block that a key would be in, and then look in it."""
    size = math.isqrt(len(listed)) + 1
    blocks = np.append(listed, np.full(-len(listed) % size, UNUSED)).reshape(-1, size)
    keys = op("Unsqueeze", keys, [3])
    passed = op("Cast", op("GreaterOrEqual", keys, blocks[:, 0]), to=TensorProto.INT64)
    block = op("Sub", op("ReduceSum", passed, [3], keepdims=0), 1)
    hits = op("Cast", op("Equal", op("Gather", blocks, block), keys), to=TensorProto.INT32)
    rows = op("Add", op("Mul", block, size), op("ArgMax", hits, axis=3, keepdims=0))
    is_listed = op("ReduceMax", hits, axes=[3], keepdims=0)
    return op("Mul", rows, op("Cast", is_listed, to=TensorProto.INT64))


def _recurrence(
    op: _Builder, model: RecurrentModel, x: str, parts: list[str]
) -> tuple[str, list[list[str]]]:
    """The layers' `[time, batch, hidden]` output, and each part of their state, by layer."""
    settings = model.settings
    operator, order, options = _OPERATORS[settings.cell]
    states: list[list[str]] = [[] for _ in parts]
    for depth in range(settings.layers):
        by_gate = [np.split(model.weights[name], len(order)) for name in layer_names(depth)]
        w, u, b, b_recurrent = (
            np.concatenate([gates[n] for n in order])[None] for gates in by_gate
        )
        before = [
            op("Slice", part, [depth, 0], [depth + 1, settings.hidden], [0, 2]) for part in parts
        ]
        biases = np.concatenate([b, b_recurrent], axis=1)
        y = op(operator, x, w, u, biases, "", *before, hidden_size=settings.hidden, **options)
        for part, layers in zip(parts, states, strict=True):
            layers.append(f"{part}_after_{depth}")
            op.nodes[-1].output.append(layers[-1])
        y = op("Squeeze", y, [1])
        x = op("Add", x, y) if depth and not settings.textbook else y
    return x, states


def _softmax(op: _Builder, model: RecurrentModel, h: str, out: str = "") -> str:
    logits = op("Add", op("MatMul", h, OUTPUT_TABLE), model.stepper.output_bias)
    return op("LogSoftmax", logits, axis=-1, out=out)


def quantise(graph: onnx.ModelProto, tied: bool) -> onnx.ModelProto:
    """With 8-bit weights, through ONNX Runtime."""
    disabled = logging.root.manager.disable
    logging.disable(max(disabled, logging.WARNING))  # it gives advice that does not apply here
    try:
        with scratch_folder() as folder:
            plain, small = folder / "plain.onnx", folder / "small.onnx"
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
    if tied:  # the quantiser would keep a second copy of the table, which is most of the model
        _gather_bytes(graph.graph, LOOK_UP, OUTPUT_TABLE, axis=1)
    _shrink_the_rows(graph.graph)
    return graph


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
