"""`rnnlm export` for ONNX: the graph, once it has proved itself, and the files beside it."""

import base64
import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnxruntime import InferenceSession

from rnnlm_cli.arrays import Floats, Ids
from rnnlm_cli.errors import InputError, RnnlmError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.export.common import default_path, make_folder
from rnnlm_cli.export.onnx_graph import GRAPH_NAME, build, quantise
from rnnlm_cli.inference.probing import validation_or_written
from rnnlm_cli.models.loading import SavedModel, load_recurrent
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.storage.files import write_together
from rnnlm_cli.storage.folders import require_safe_output
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer

_MAX_BYTES = 2e9  # what one protocol buffer can hold
_LONGEST_WRITTEN = 80  # tokens in a model-written sequence
_FP32_TOLERANCE = 1e-3
_INT8_WARN, _INT8_REFUSE = 1.01, 1.1
_SHALLOW_FUSION = (
    "Keep lm_shallow_fusion=True in sherpa-onnx. With False, it takes the first output for a "
    "loss, and its results are wrong."
)
_ONLY_ONNX_RUNTIME = (
    "This 8-bit graph is for ONNX Runtime, whose own operators it may use. For another runtime, "
    "export without --int8."
)

_SHAPES = [(1, 1), (3, 7), (2, 50), *[(8, 24)] * 25]  # batch and time, in the check
CHECKED_TOKENS = sum(map(math.prod, _SHAPES))

_NOTE_BEGINNING = rb".+\.onnx: a recurrent language model \(\w+\), as "


@dataclass(frozen=True)
class Agreement:
    largest_difference: float  # of a token's natural-log probability
    perplexity_ratio: float  # the graph's over torch's


def export_onnx(
    saved: SavedModel, named: Path | None, form: str, int8: bool, using: Using, watcher: Watcher
) -> dict[str, Any]:
    """`named` is the graph's file, if the user chose one."""
    ending = ("" if form == "onnx" else f".{form}") + (".int8" if int8 else "")
    out = named or default_path(saved.path, f"{ending}.onnx")
    if out.suffix != ".onnx":
        raise InputError(
            f"--out names the graph, and must end in .onnx. {out} does not. For a web page, add "
            "--format html or --format web."
        )
    if form != "onnx" and saved.description.has_own_tokens:
        raise InputError(
            f"{saved.path} learnt its own tokens, and sherpa-onnx needs the recogniser's. Train "
            "with --tokenizer set to the recogniser's SentencePiece model or tokens.txt."
        )
    model = load_recurrent(saved, using.choose("the graph runs there", device="cpu"), watcher)
    model.start()  # which says if a label is needed
    if sum(weight.nbytes for weight in model.weights.values()) > _MAX_BYTES:
        raise InputError("The model is over ONNX's limit of 2 GB. Train a smaller one.")
    _require_safe_outputs(out, saved.path, model.tokenizer)

    graph = build(model, form)
    if int8:
        fp32_bytes = graph.ByteSize()
        graph = quantise(graph, tied=not model.settings.textbook)
        watcher.note(f"With --int8, the graph has {graph.ByteSize() / fp32_bytes:.0%} of its size.")
    data = graph.SerializeToString()
    text = validation_or_written(model, saved.run, CHECKED_TOKENS, _LONGEST_WRITTEN)
    found = compare(data, form, model, text.ids)
    _require_agreement(found, int8)

    limits = [_SHALLOW_FUSION] if form == "sherpa-online" else []
    if int8:
        limits.append(_ONLY_ONNX_RUNTIME)
    for limit in limits:
        watcher.note(limit)
    files = _tokenizer_files(model.tokenizer, out)
    files |= {out.with_suffix(".onnx.txt"): _note(graph, form, model, out, limits), out: data}
    outdated: dict[Path, None] = {}
    subword_file = out.with_suffix(".spm.model")
    if subword_file.is_file() and _is_our_subword_model(subword_file):
        outdated[subword_file] = None  # an earlier export's would not fit a graph of words
    write_together(outdated | files)
    return {"graph": str(out), "bytes": len(data), "files": list(map(str, files))} | vars(found)


def compare(graph: bytes, form: str, model: RecurrentModel, text: Ids) -> Agreement:
    """The graph, run by ONNX Runtime beside the torch model that it came from."""
    session = InferenceSession(graph, providers=["CPUExecutionProvider"])
    start, eos = model.start(), model.tokenizer.eos
    text = np.resize(text, CHECKED_TOKENS)
    differences = []
    for batch, time in _SHAPES:
        targets = text[: batch * time].reshape(batch, time).copy()
        text = text[batch * time :]
        targets[:, -1] = eos
        inputs = np.concatenate([np.full((batch, 1), start), targets[:, :-1]], axis=1)
        expected = model.score(inputs.T, targets.T, None)[0].T
        if form == "sherpa-offline":
            feed = {
                "x": np.pad(inputs[:, 1:], [(0, 0), (0, batch - 1)]),
                "x_lens": np.full(batch, time - 1),
            }
            mean = (-session.run(None, feed)[0] - expected.sum(1)) / time
            differences.append(mean.repeat(time))
        else:
            piece = 1 if form == "sherpa-online" else (time + 1) // 2
            differences.append((_in_pieces(session, inputs, targets, piece) - expected).ravel())
    difference = np.concatenate(differences)
    return Agreement(float(np.abs(difference).max()), float(np.exp(-difference.mean())))


def _in_pieces(session: InferenceSession, inputs: Ids, targets: Ids, piece: int) -> Floats:
    """The targets' log probabilities, with the state handed on from one call to the next."""
    ports = session.get_inputs()[1:]
    states = [np.zeros((p.shape[0], len(inputs), p.shape[2]), np.float32) for p in ports]
    scores = []
    for time in range(0, inputs.shape[1], piece):
        x, wanted = inputs[:, time : time + piece], targets[:, time : time + piece, None]
        feed = {port.name: state for port, state in zip(ports, states, strict=True)}
        log_probs, *states = session.run(None, feed | {"x": x})
        scores.append(np.take_along_axis(log_probs.reshape(*x.shape, -1), wanted, 2)[..., 0])
    return np.concatenate(scores, axis=1)


def _require_agreement(found: Agreement, int8: bool) -> None:
    if int8:
        agrees = found.perplexity_ratio < _INT8_REFUSE
    else:
        agrees = found.largest_difference < _FP32_TOLERANCE
    if not agrees:
        remedy = " Leave out --int8." if int8 else ""
        raise RnnlmError(
            f"The graph does not agree with the model, so nothing was written: log probabilities "
            f"differ by up to {found.largest_difference:.2g}.{remedy}"
        )
    if found.perplexity_ratio > _INT8_WARN:
        warn(f"--int8 raises this model's perplexity by {found.perplexity_ratio - 1:.1%}.")


def _tokenizer_files(tokenizer: Tokenizer, out: Path) -> dict[Path, bytes | str]:
    files: dict[Path, bytes | str] = {}
    if tokenizer.subword_model:
        files[out.with_suffix(".spm.model")] = tokenizer.subword_model
    tokens = json.dumps(tokenizer.as_dict(), ensure_ascii=False)
    return {out.with_suffix(".tokenizer.json"): tokens} | files


def _note(
    graph: onnx.ModelProto, form: str, model: RecurrentModel, out: Path, limits: list[str]
) -> str:
    """The text file that says how to run the graph."""
    lines = [f"{out.name}: a recurrent language model ({model.settings.cell}), as {form}", ""]
    for side, ports in [("input ", graph.graph.input), ("output", graph.graph.output)]:
        for port in ports:
            tensor = port.type.tensor_type
            shape = ", ".join(d.dim_param or str(d.dim_value) for d in tensor.shape.dim)
            kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            lines.append(f"{side} {port.name}: {kind} [{shape}]")
    tokenizer = model.tokenizer
    if model.labels:
        lines.append(f"\nThe start id stands for the label {model.labels.chosen!r}.")
    usage = (
        "x holds zero-padded sentences with no start or end token; the graph adds both.\n"
        "nll is each sentence's negated natural-log probability."
        if form == "sherpa-offline"
        else f"Begin with states of zeros and the id {model.start()}. Hand each "
        "next_ state back in to go on.\nThe first output is the natural-log probability of every "
        f"token coming next; id {tokenizer.eos} ends a text."
    )
    cutting = tokenizer.how_to_cut(f"{out.stem}.spm.model")
    lower = " and lower-casing" if tokenizer.lowercase else ""
    lower += ', with 0 for each match of the tokenizer\'s "numbers"' if tokenizer.numbers else ""
    tokens = (
        f'{cutting}, after NFC normalisation{lower}.\nA token\'s id is its place in the "tokens" '
        f"of {out.stem}.tokenizer.json; an unknown one is {tokenizer.unk}.\n" + _line_breaks(model)
    )
    return "\n\n".join(["\n".join(lines), usage, tokens, *limits]) + "\n"


def _line_breaks(model: RecurrentModel) -> str:
    tokenizer = model.tokenizer
    if not model.mode.restarts:
        return f"A line break is the id {tokenizer.eos}, and the state carries on."
    rule = f"Each {model.mode} is a text of its own."
    if model.mode == Mode.LINE:
        return rule
    ids = tokenizer.encode(["\n"]).ids[:-1]
    line_break = f"is the id {ids[0]}" if len(ids) else "only separates words"
    return f"{rule} Inside one, a line break {line_break}."


def _require_safe_outputs(out: Path, model: Path, tokenizer: Tokenizer) -> None:
    """Only the files of an earlier export, by this release or another, may be replaced."""
    make_folder(out.parent)
    require_safe_output(out, [], [model], _is_our_graph)
    beside = {".onnx.txt": _is_our_note, ".tokenizer.json": _is_our_tokenizer}
    if tokenizer.subword_model:
        beside[".spm.model"] = _is_our_subword_model
    for suffix, is_ours in beside.items():
        require_safe_output(out.with_suffix(suffix), [], [model], is_ours)


def _is_our_graph(path: Path) -> bool:
    try:
        return onnx.load(path, load_external_data=False).graph.name == GRAPH_NAME
    except DecodeError:
        return False


def _is_our_note(path: Path) -> bool:
    return re.match(_NOTE_BEGINNING, path.read_bytes()) is not None


def _is_our_tokenizer(path: Path) -> bool:
    return _json_object(path).keys() >= {"kind", "lowercase", "unk", "bos", "eos", "tokens"}


def _is_our_subword_model(path: Path) -> bool:
    """We write it twice: on its own, and inside the tokenizer's file beside it."""
    beside = path.with_name(path.name.removesuffix(".spm.model") + ".tokenizer.json")
    return _json_object(beside).get("model") == base64.b64encode(path.read_bytes()).decode()


def _json_object(path: Path) -> dict[str, Any]:
    try:
        found = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}
