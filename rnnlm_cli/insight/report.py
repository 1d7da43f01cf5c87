"""One self-contained HTML page about one run or several, with its charts and its caveats."""

import base64
import io
from collections.abc import Callable, Hashable
from pathlib import Path
from typing import NamedTuple

import jinja2
import matplotlib
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.events import Watcher
from rnnlm_cli.insight.findings import Findings, examine
from rnnlm_cli.settings.group import flag, warn_of_idle_flags
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.settings.training import FAIR_SIZE_RATIO
from rnnlm_cli.storage.files import write_atomically
from rnnlm_cli.storage.folders import all_runs, is_run, require_safe_output
from rnnlm_cli.storage.run import Run
from rnnlm_cli.text.normalise import harmless
from rnnlm_cli.text.readers import STDIN, expand, first_bytes

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")

_FAIR_TOKENS_RATIO = 1.05
_FAIR_DROPOUT_GAP = 0.1
_METHODS = ("layers", "textbook", "optimizer", "schedule", "bptt")


def report_on(
    named: list[Path], passage: Path | None, page: Path, using: Using, watcher: Watcher
) -> None:
    """`named` are runs or folders of runs. `passage` is the text to colour."""
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out must end in .html, and {page} does not.")
    paths = []
    for path in named:
        inside = [] if is_run(path) else [found.path for found in reversed(all_runs(path))]
        paths += inside or [path]
    if passage == STDIN and len(paths) > 1:
        raise InputError("Standard input can be read only once. Give several runs a file.")
    inputs = [*paths, *expand([passage] if passage else [])]
    require_safe_output(page, inputs, paths, _is_our_report)
    objections = _objections(write_report(paths, passage, page, using, watcher))
    if objections:
        warn(" ".join(["The runs are not fully comparable.", *objections]))


def _is_our_report(path: Path) -> bool:
    """Every release has begun its page in this way."""
    beginning = first_bytes(path, 1000)
    return b"default-src 'none'" in beginning and b"<title>rnnlm report: " in beginning


def write_report(
    paths: list[Path], passage: Path | None, page: Path, using: Using, watcher: Watcher
) -> list[Findings]:
    runs = [Run.open(path, "recurrent", "ngram") for path in paths]
    warn_of_idle_flags(using.flags(), is_ngram=all(run.record.kind == "ngram" for run in runs))
    findings = [examine(run, passage, using, watcher) for run in runs]
    loader = jinja2.PackageLoader("rnnlm_cli.insight", "")
    templates = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    html = templates.get_template("report.html").render(
        runs=findings,
        charts=_charts(findings),
        colour=_colour,
        setting_names=list(dict.fromkeys(name for run in findings for name in run.settings)),
        objections=_objections(findings),
        is_model_written=passage is None,
    )
    write_atomically(page, harmless(html))
    return findings


class _Line(NamedTuple):
    run: int
    x: ArrayLike
    y: ArrayLike
    style: str = "-"


def _colour(run: int) -> str:
    """Each run keeps one colour throughout."""
    return _COLOURS[run % len(_COLOURS)]


def _charts(runs: list[Findings]) -> dict[str, str]:
    """Under each title, a chart as a data URI."""
    have_same_tokens = len({tuple(run.tokenizer.tokens) for run in runs}) == 1
    per_character = not have_same_tokens and all(run.valid for run in runs if run.metrics)
    unit = "bits per character" if per_character else "loss (nats a token)"

    def curves(x: str, y: str, scaled: bool = False) -> list[_Line]:
        found = []
        for index, run in enumerate(runs):
            is_on_training_text = y == "valid_loss" and not run.run.has_held_out_text
            if run.metrics and not is_on_training_text:
                values = [row[y] for row in run.metrics]
                if scaled:
                    values = [run.in_bits_per_character(value) for value in values]
                style = "--" if y == "train_loss" else ".-"
                found.append(_Line(index, [row[x] for row in run.metrics], values, style))
        return found

    charts = {}
    for title, x in [("Loss by time", "seconds"), ("Loss by tokens", "tokens_trained")]:
        losses = curves(x, "valid_loss", per_character) + curves(x, "train_loss", per_character)
        charts[title] = _chart(x.replace("_", " "), unit, losses)
    for title, y, label in [
        ("Learning rate", "lr", "learning rate"),
        ("Gradient norm", "gradient_norm", "mean norm"),
        ("Clipping", "clipped_share", "share of steps clipped"),
    ]:
        charts[title] = _chart("tokens trained", label, curves("tokens_trained", y))

    flows, memories = [], []
    for index, run in enumerate(runs):
        if run.flow:
            norms = run.flow.norm_by_distance
            flows.append(_Line(index, range(len(norms)), norms))
        if run.units and run.units.half_lives:
            lives = run.units.half_lives
            memories.append(_Line(index, np.linspace(0, 100, len(lives)), lives))
    charts["Gradient flow"] = _chart("steps back", "gradient norm", flows, "log")
    label = "units, from the shortest memory to the longest (%)"
    charts["Memory"] = _chart(label, "half-life in tokens", memories, "log")
    return {title: chart for title, chart in charts.items() if chart}


def _chart(x: str, y: str, lines: list[_Line], scale: str = "linear") -> str:
    if not lines:
        return ""
    with matplotlib.rc_context({"svg.fonttype": "none", "font.size": 10}):
        figure = Figure(figsize=(4.6, 3), layout="constrained")
        axes = figure.subplots()
        for line in lines:
            axes.plot(line.x, np.array(line.y, float), line.style, color=_colour(line.run))
        axes.set(xlabel=x, ylabel=y, yscale=scale)
        axes.xaxis.set_major_formatter(lambda value, _: _plain_number(value))
        axes.locator_params(axis="x", nbins=4)  # or long numbers run into each other
        if scale == "linear":
            axes.yaxis.set_major_formatter(lambda value, _: _plain_number(value))
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"


def _plain_number(value: float) -> str:
    """matplotlib would write 1e6 in a corner of the chart."""
    if value >= 1e6:
        return f"{value / 1e6:,g} million"
    return f"{value:,.8f}".rstrip("0").rstrip(".")


def _objections(runs: list[Findings]) -> list[str]:
    """Why the runs cannot be compared, in whole sentences. None if the comparison is fair."""
    networks = [run for run in runs if run.run.record.kind == "recurrent"]
    found = _to_the_figures(runs)
    reasons = _to_the_networks(networks) if len(networks) > 1 else []
    if reasons:
        several_cells = _differ(networks, lambda run: run.settings["cell"])
        question = "which cell is better" if several_cells else "what one setting changes"
        found.append(f"The networks do not show {question}, because {'; '.join(reasons)}.")
    return found


def _to_the_figures(runs: list[Findings]) -> list[str]:
    with_text = [run for run in runs if run.run.held_out_path("valid").exists()]
    if _differ(with_text, lambda run: run.run.held_out_path("valid").read_bytes()):
        return ["These runs have different validation texts, so no figure can be compared."]
    found = []
    if _differ(runs, lambda run: run.run.record.fingerprints.get("train")):
        found.append("These runs were trained on different texts.")
    if _differ(runs, lambda run: bool(run.tokenizer.lowercase)):
        found.append("Only some of them ignore letter case, which makes a text easier to predict.")
    elif _differ(runs, lambda run: tuple(run.tokenizer.tokens)):
        found.append("Their tokens differ, so compare bits per character, and not perplexity.")
    if _differ(runs, lambda run: run.settings["sequence"]):
        found.append("They cut the text into different sequences, so they see different contexts.")
    return found


def _to_the_networks(runs: list[Findings]) -> list[str]:
    reasons = []
    summaries = [run.run.record.summary for run in runs if run.run.record.summary]
    if len(summaries) < len(runs):
        reasons.append("not all of them have finished training")
    sizes = [summary.parameters for summary in summaries] or [1]
    if max(sizes) > FAIR_SIZE_RATIO * min(sizes):
        reasons.append(f"they have from {min(sizes):,} to {max(sizes):,} parameters")
    tokens = [summary.tokens_trained for summary in summaries] or [1]
    if max(tokens) > _FAIR_TOKENS_RATIO * min(tokens):
        reasons.append(f"they were trained on from {min(tokens):,} to {max(tokens):,} tokens")
    if _differ(runs, lambda run: tuple(run.run.record.paths.get("init_from", ()))):
        reasons.append("some began from a trained model")
    if _differ(runs, lambda run: run.settings["cell"]):
        if any(run.settings.get("lookup_rows") for run in runs):
            reasons.append("lookup tables do much of the predicting")
        if any(run.settings.get("with_ngram") for run in runs):
            reasons.append("an n-gram part does some of the predicting")
        names = [n for n in _METHODS if len({run.settings.get(n) for run in runs}) > 1]
        dropouts = [run.settings["dropout"] for run in runs]
        if max(dropouts) - min(dropouts) > _FAIR_DROPOUT_GAP:
            names.append("dropout")
        if names:
            reasons.append(f"they also differ in {', '.join(map(flag, names))}")
    return reasons


def _differ(runs: list[Findings], fact: Callable[[Findings], Hashable]) -> bool:
    return len(set(map(fact, runs))) > 1
