"""`rnnlm gradients`"""

import dataclasses
import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from typer import Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import print_json, print_rows
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.errors import InputError, warn
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.inference import Part
from rnnlm_cli.settings.training import Reading, Running

if TYPE_CHECKING:
    from rnnlm_cli.insight.gradient_flow import GradientFlow

_MEASURED = (
    "The chart shows how much the loss at one token depends on the network's state some steps "
    "earlier, averaged over places in the text. Training learns from far back only through this."
)


@flags.command(Part, Reading, Running, without=["device"])
def gradients(
    given: Given,
    display: Display,
    text: flags.Texts = None,
    model: list[Path] | None = Option(
        None, "--model", "-m", help="A run; repeat to overlay.", show_default="the newest"
    ),
    length: int = Option(50, min=2, max=2000, help="Steps to follow back."),
    as_json: flags.Json = False,
) -> None:
    """Show how the gradient of one step's loss fades, or grows, going back in time."""
    from rnnlm_cli.models.loading import load_recurrent, model_path, text_or_held_out

    flows = {}
    paths = model or [model_path(None, display)]
    if len(paths) > 1 and Path("-") in (text or []):
        raise InputError("Standard input can be read only once. Give several models a file.")
    for path, loaded in [
        (path, load_recurrent(path, given | {"device": "cpu"}, display)) for path in paths
    ]:
        from rnnlm_cli.insight.gradient_flow import gradient_flow

        files, reading = text_or_held_out(text, given, path, display)
        flow = flows[str(path)] = gradient_flow(loaded, files, reading, length)
        if (reached := len(flow.norm_by_distance)) < length:
            warn(f"The longest sequence has {reached} tokens, fewer than --length {length}.")
    if as_json:
        for name, flow in flows.items():
            print_json({"model": name} | dataclasses.asdict(flow))
    else:
        _show(flows)


def _show(flows: dict[str, "GradientFlow"]) -> None:
    from rnnlm_cli.commands.chart import print_chart

    logs = {
        name: [math.log10(min(1e300, max(1e-300, norm))) for norm in flow.norm_by_distance]
        for name, flow in flows.items()
    }
    low, high = math.floor(min(map(min, logs.values()))), math.ceil(max(map(max, logs.values())))
    decades, longest = max(1, math.ceil((high - low) / 5)), max(map(len, logs.values()))
    print("Gradient norm (log scale) by the number of steps back in time")
    print_chart(
        {name: (range(len(values)), values) for name, values in logs.items()},
        {k: str(k) for k in range(0, longest, math.ceil(longest / 10))},
        {p: f"1e{p}" for p in range(low, max(high, low + 1) + decades, decades)},
    )
    rows = [("model", "kept at each step", "under 1% after", "verdict")]
    for name, flow in flows.items():
        distance = flow.one_percent_distance or f"over {len(flow.norm_by_distance) - 1}"
        rows.append((name, f"× {flow.decay_per_step:.3f}", f"{distance} steps", flow.verdict))
    print()
    print_rows(rows, "<>><")
    notes = [_MEASURED, *dict.fromkeys(flow.meaning for flow in flows.values())]
    print("", *(textwrap.fill(note, 80) for note in notes), sep="\n")
