"""`rnnlm gradients`"""

import dataclasses
import math
from typing import TYPE_CHECKING

from typer import Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.terminal import print_chart, print_json, print_table, show
from rnnlm_cli.insight import GRADIENT_LENGTH
from rnnlm_cli.settings.inference import Using

if TYPE_CHECKING:
    from rnnlm_cli.insight.gradient_flow import GradientFlow

_MEASURED = (
    "The chart shows how much the loss at one token depends on the network's state some steps "
    "earlier, averaged over places in the text. Training learns from far back only through this."
)


@flags.command(without=["mix", "mix_weight", "fit_on", "remember", "device"])
def gradients(
    using: Using,
    display: Display,
    text: flags.Texts = None,
    model: flags.Networks = None,
    length: int = Option(
        GRADIENT_LENGTH, min=2, max=2000, metavar="N", help="Steps to follow back."
    ),
    as_json: flags.Json = False,
) -> None:
    """Show how a gradient fades or grows, going back in time.

    rnnlm gradients --model runs/elman --model runs/lstm
    """
    from rnnlm_cli.models.loading import model_path

    paths = model or [model_path(None, display, "recurrent")]
    from rnnlm_cli.insight.gradient_flow import gradient_flows  # late, as it imports torch

    flows = gradient_flows(paths, text or [], length, using, display)
    if as_json:
        for name, flow in flows.items():
            print_json({"model": name} | dataclasses.asdict(flow))
    else:
        _show_chart(flows)
        print()
        _show_verdicts(flows)


def _show_chart(flows: dict[str, "GradientFlow"]) -> None:
    logs = {
        name: [math.log10(min(1e300, max(1e-300, norm))) for norm in flow.norm_by_distance]
        for name, flow in flows.items()
    }
    lowest = math.floor(min(map(min, logs.values())))
    highest = max(lowest + 1, math.ceil(max(map(max, logs.values()))))
    longest = max(map(len, logs.values()))
    # About ten ticks along the bottom, and five up the side.
    x_step = math.ceil(longest / 10)
    y_step = math.ceil((highest - lowest) / 5)
    show("Gradient norm (log scale) by the number of steps back in time")
    print_chart(
        {name: (range(len(values)), values) for name, values in logs.items()},
        x_ticks={steps: str(steps) for steps in range(0, longest, x_step)},
        y_ticks={power: f"1e{power}" for power in range(lowest, highest + y_step, y_step)},
    )


def _show_verdicts(flows: dict[str, "GradientFlow"]) -> None:
    rows = [("model", "kept at each step", "under 1% after", "verdict")]
    for name, flow in flows.items():
        rows.append((name, f"× {flow.decay_per_step:.3f}", flow.reach, flow.verdict))
    print_table(rows, "<>><")
    print()
    for note in [_MEASURED, *dict.fromkeys(flow.meaning for flow in flows.values())]:
        show(note, indent="")
