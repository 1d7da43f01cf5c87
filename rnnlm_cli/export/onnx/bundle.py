"""`rnnlm export`: the graph, once it has proved itself, and the files that go beside it."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import onnx

from rnnlm_cli.errors import InputError, RnnlmError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.export.common import (
    default_path,
    make_folder,
    require_network_alone,
    require_standard_cell,
)
from rnnlm_cli.export.onnx import check, ownership
from rnnlm_cli.export.onnx.graph import build
from rnnlm_cli.export.onnx.quantise import quantise
from rnnlm_cli.inference.probing import validation_or_written
from rnnlm_cli.models.loading import load_recurrent
from rnnlm_cli.models.recurrent_model import RecurrentModel
from rnnlm_cli.models.saved_model import SavedModel
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.storage.files import write_together
from rnnlm_cli.storage.folders import require_safe_output
from rnnlm_cli.text.tokenizers.subword import SubwordTokenizer
from rnnlm_cli.text.tokenizers.subword_proto import without_origins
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


def export(
    path: Path, named: Path | None, form: str, int8: bool, using: Using, watcher: Watcher
) -> dict[str, Any]:
    """`named` is the graph's file, if the user chose one."""
    out = named or _default_name(path, form, int8)
    if out.suffix != ".onnx":
        raise InputError(
            f"--out names the graph, and must end in .onnx. {out} does not. For a web page, add "
            "--format html or --format web."
        )
    saved = SavedModel(path, "recurrent")
    _require_exportable(saved, form, using)
    require_standard_cell(saved, "A graph")
    model = load_recurrent(saved, using.choose("the graph runs there", device="cpu"), watcher)
    model.start()  # which says if a label is needed
    if sum(weight.nbytes for weight in model.weights.values()) > _MAX_BYTES:
        raise InputError("The model is over ONNX's limit of 2 GB. Train a smaller one.")
    _require_safe_outputs(out, path, model.tokenizer)

    graph = build(model, form)
    if int8:
        fp32_bytes = graph.ByteSize()
        graph = quantise(graph, tied=not model.settings.textbook)
        watcher.note(f"With --int8, the graph has {graph.ByteSize() / fp32_bytes:.0%} of its size.")
    data = graph.SerializeToString()
    text = validation_or_written(model, saved.run, check.TOKENS, _LONGEST_WRITTEN)
    found = check.compare(data, form, model, text.ids)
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

    files = _tokenizer_files(model.tokenizer, out)
    files |= {out.with_suffix(".onnx.txt"): _note(graph, form, model, out, int8), out: data}
    for limit in _limits(form, int8):
        watcher.note(limit)
    outdated: dict[Path, None] = {}
    subword_file = out.with_suffix(".spm.model")
    if subword_file.is_file() and ownership.is_our_subword_model(subword_file):
        outdated[subword_file] = None  # an earlier export's would not fit a graph of words
    write_together(outdated | files)
    return {"graph": str(out), "bytes": len(data), "files": list(map(str, files))} | vars(found)


def _default_name(run: Path, form: str, int8: bool) -> Path:
    ending = "" if form == "onnx" else f".{form}"
    if int8:
        ending += ".int8"
    return default_path(run, f"{ending}.onnx")


def _require_exportable(saved: SavedModel, form: str, using: Using) -> None:
    if form != "onnx" and saved.description.has_own_tokens:
        raise InputError(
            f"{saved.path} learnt its own tokens, and sherpa-onnx needs the recogniser's. Train "
            "with --tokenizer set to the recogniser's SentencePiece model or tokens.txt."
        )
    require_network_alone(saved, using, "a graph")


def _require_safe_outputs(out: Path, model: Path, tokenizer: Tokenizer) -> None:
    make_folder(out.parent)
    require_safe_output(out, [], [model], ownership.is_our_graph)
    beside = {".onnx.txt": ownership.is_our_note, ".tokenizer.json": ownership.is_our_tokenizer}
    if isinstance(tokenizer, SubwordTokenizer):
        beside[".spm.model"] = ownership.is_our_subword_model
    for suffix, is_ours in beside.items():
        require_safe_output(out.with_suffix(suffix), [], [model], is_ours)


def _tokenizer_files(tokenizer: Tokenizer, out: Path) -> dict[Path, bytes | str]:
    files: dict[Path, bytes | str] = {}
    if isinstance(tokenizer, SubwordTokenizer):
        subword_model = without_origins(tokenizer.model)
        tokenizer = dataclasses.replace(tokenizer, model=subword_model)
        files[out.with_suffix(".spm.model")] = subword_model
    tokens = json.dumps(tokenizer.as_dict(), ensure_ascii=False)
    return {out.with_suffix(".tokenizer.json"): tokens} | files


def _limits(form: str, int8: bool) -> list[str]:
    limits = []
    if form == "sherpa-online":
        limits.append(_SHALLOW_FUSION)
    if int8:
        limits.append(_ONLY_ONNX_RUNTIME)
    return limits


def _note(graph: onnx.ModelProto, form: str, model: RecurrentModel, out: Path, int8: bool) -> str:
    lines = [f"{out.name}: a recurrent language model ({model.settings.cell}), as {form}", ""]
    for side, ports in [("input ", graph.graph.input), ("output", graph.graph.output)]:
        for port in ports:
            tensor = port.type.tensor_type
            shape = ", ".join(d.dim_param or str(d.dim_value) for d in tensor.shape.dim)
            kind = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            lines.append(f"{side} {port.name}: {kind} [{shape}]")
    tokenizer = model.tokenizer
    if model.label:
        lines.append(f"\nThe start id stands for the label {model.label!r}.")
    usage = (
        "x holds zero-padded sentences with no start or end token; the graph adds both.\n"
        "nll is each sentence's negated natural-log probability."
        if form == "sherpa-offline"
        else f"Begin with states of zeros and the id {model.start()}. Hand each "
        "next_ state back in to go on.\nThe first output is the natural-log probability of every "
        f"token coming next; id {tokenizer.eos} ends a text."
    )
    cutting = {
        "word": "Split text at whitespace",
        "char": "Split text into characters" + _separator(tokenizer),
        "piece": "Split each word, with ▁ before it, into the longest listed pieces",
        "bpe": f"Encode each line with SentencePiece and {out.stem}.spm.model",
    }[tokenizer.kind]
    lower = " and lower-casing" if tokenizer.lowercase else ""
    tokens = (
        f'{cutting}, after NFC normalisation{lower}.\nA token\'s id is its place in the "tokens" '
        f"of {out.stem}.tokenizer.json; an unknown one is {tokenizer.unk}.\n" + _line_breaks(model)
    )
    return "\n\n".join(["\n".join(lines), usage, tokens, *_limits(form, int8)]) + "\n"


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


def _separator(tokenizer: Tokenizer) -> str:
    id_ = tokenizer.as_dict().get("separator")
    return "" if id_ is None else f", with the id {id_} for a space"
