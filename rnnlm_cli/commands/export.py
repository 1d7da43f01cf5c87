"""`rnnlm export`"""

from pathlib import Path
from typing import Literal

from rich.filesize import decimal
from typer import Option

from rnnlm_cli.commands.common import flags
from rnnlm_cli.commands.terminal.output import print_json, say
from rnnlm_cli.commands.terminal.progress import Display
from rnnlm_cli.errors import needing_extra
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.inference import Part
from rnnlm_cli.settings.training import Running
from rnnlm_cli.text.normalise import harmless


@flags.command(Part, Running, device="Where torch runs while the graph is checked against it.")
def export(
    given: Given,
    display: Display,
    model: flags.Network = None,
    form: Literal["onnx", "sherpa-online", "sherpa-offline"] = Option(
        "onnx", "--format", metavar="NAME", help="onnx, sherpa-online or sherpa-offline."
    ),
    int8: bool = Option(False, "--int8", help="Use 8-bit weights where ONNX Runtime can."),
    out: Path | None = Option(
        None,
        metavar="FILE",
        help="The graph to write. Other files go beside it.",
        show_default="export/<run>.onnx",
    ),
    as_json: flags.Json = False,
) -> None:
    """Write the model as an ONNX graph, checked against the original.

    rnnlm export --int8 --out model.onnx
    """
    from rnnlm_cli.models.loading import model_path

    run = model_path(model, display, "recurrent")
    with needing_extra("export"):
        from rnnlm_cli.export import bundle
    result = bundle.export(run, out, form, int8, given, display)
    if as_json:
        print_json(result)
        return
    say(
        f"{decimal(result['bytes'])}. Against torch, log probabilities "
        f"differ by at most {result['largest_difference']:.1g}, and perplexity by "
        f"{result['perplexity_ratio'] - 1:+z.2%}."
    )
    print(harmless("\n".join(reversed(result["files"]))))
