"""The report's charts, as SVG images. Each run keeps one colour throughout."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.figure import Figure

from rnnlm_cli.insight.findings import Findings

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#333333")


class Chart(NamedTuple):
    caption: str
    source: str  # a data URI


class _Line(NamedTuple):
    run: int
    x: Sequence[float]
    y: Sequence[float]
    dashed: bool = False


def colour(run: int) -> str:
    return COLOURS[run % len(COLOURS)]


def charts(runs: list[Findings]) -> list[Chart]:
    measured = [(index, run) for index, run in enumerate(runs) if run.metrics]
    have_same_tokens = len({tuple(run.tokenizer.tokens) for run in runs}) == 1
    per_character = not have_same_tokens and all(run.valid for _, run in measured)
    unit = "bits per character" if per_character else "loss (nats a token)"

    def lines(x: str, y: str, scaled: bool = False) -> list[_Line]:
        found = []
        for index, run in measured:
            if y == "valid_loss" and not run.run.has_held_out_text:
                continue  # it was measured on training text
            values = [row[y] for row in run.metrics]
            if scaled:
                values = [run.in_bits_per_character(value) for value in values]
            found.append(_Line(index, [row[x] for row in run.metrics], values, y == "train_loss"))
        return found

    made = []
    if measured:
        for x, label in [("seconds", "seconds"), ("tokens_trained", "tokens trained")]:
            losses = lines(x, "valid_loss", per_character) + lines(x, "train_loss", per_character)
            caption = f"Validation (solid) and training (dashed) loss against {label}"
            made.append(_chart(caption, label, unit, losses))
        x, label = "tokens_trained", "tokens trained"
        made.append(_chart("Learning rate", label, "learning rate", lines(x, "lr")))
        made.append(_chart("Gradient norm", label, "mean norm", lines(x, "gradient_norm")))
        made.append(_chart("Clipping", label, "share of steps clipped", lines(x, "clipped_share")))
    flows = [
        _Line(index, range(len(run.flow.norm_by_distance)), run.flow.norm_by_distance)
        for index, run in enumerate(runs)
        if run.flow
    ]
    if flows:
        caption = "Gradient flow: how much one step's loss depends on earlier states"
        made.append(_chart(caption, "steps back", "gradient norm", flows, log=True))
    memories = [
        _Line(index, np.linspace(0, 100, len(run.units.half_lives)).tolist(), run.units.half_lives)
        for index, run in enumerate(runs)
        if run.units and run.units.half_lives
    ]
    if memories:
        caption = "Memory: the tokens after which a unit's forget gate has left half of a value"
        x = "units, from the shortest memory to the longest (%)"
        made.append(_chart(caption, x, "half-life in tokens", memories, log=True))
    return made


def _chart(caption: str, x: str, y: str, lines: list[_Line], log: bool = False) -> Chart:
    with matplotlib.rc_context({"svg.fonttype": "none", "font.size": 10}):
        figure = Figure(figsize=(4.6, 3), layout="constrained")
        axes = figure.subplots()
        for line in lines:
            style = "--" if line.dashed else "-" if log else ".-"
            axes.plot(np.array(line.x), np.array(line.y, float), style, color=colour(line.run))
        axes.set(xlabel=x, ylabel=y, yscale="log" if log else "linear")
        axes.ticklabel_format(axis="x", scilimits=(0, 4))  # or long numbers run into each other
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.25)
        image = io.BytesIO()
        figure.savefig(image, format="svg", metadata={"Date": None})
    data = base64.b64encode(image.getvalue()).decode()
    return Chart(caption, f"data:image/svg+xml;base64,{data}")
