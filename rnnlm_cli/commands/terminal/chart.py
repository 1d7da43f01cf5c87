"""Line charts in the terminal."""

import sys
from collections.abc import Mapping, Sequence

import plotext

from rnnlm_cli.commands.terminal.output import show
from rnnlm_cli.commands.terminal.wrapping import terminal_width
from rnnlm_cli.text.normalise import harmless

_COLOURS = ("blue", "red", "green", "magenta", "cyan", "orange")


def print_chart(
    lines: Mapping[str, tuple[Sequence[float], Sequence[float]]],
    x_ticks: Mapping[float, str],
    y_ticks: Mapping[float, str] | None = None,
    markers: str = "•x+o*#",  # these tell the lines apart where there is no colour
) -> None:
    """`lines` maps a name to its x and y values. Ticks map a place to its label."""
    plotext.clear_figure()
    plotext.theme("clear")
    plotext.limit_size(False, False)
    plotext.plot_size(min(100, terminal_width(sys.stdout) or 80), 18)
    legend = []
    for index, (name, (x, y)) in enumerate(lines.items()):
        marker = markers[index % len(markers)]
        plotext.plot(list(x), list(y), marker=marker, color=_COLOURS[index % len(_COLOURS)])
        legend.append(f"{marker} {name}")
    plotext.xticks(list(x_ticks), [harmless(label) for label in x_ticks.values()])
    if y_ticks:
        plotext.yticks(list(y_ticks), list(y_ticks.values()))
        plotext.ylim(min(y_ticks), max(y_ticks))
    chart = plotext.build().rstrip("\n")
    print(chart if sys.stdout.isatty() else plotext.uncolorize(chart))
    show("  " + "   ".join(legend))
