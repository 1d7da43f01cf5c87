"""`rnnlm export`"""

from pathlib import Path
from typing import Annotated, Literal

import typer

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import harmless, print_json, say
from rnnlm_cli.config import Given, Running
from rnnlm_cli.errors import needing_extra


@flags.command(Running)
def export(
    given: Given,
    model: flags.RunFolder = None,
    form: Annotated[
        Literal["onnx", "sherpa-online", "sherpa-offline"],
        typer.Option("--format", help="onnx, sherpa-online or sherpa-offline."),
    ] = "onnx",
    int8: Annotated[bool, typer.Option("--int8", help="A quarter of the size.")] = False,
    out: Annotated[
        Path | None,
        typer.Option(help="The graph; other files go beside it.", show_default="export/<run>.onnx"),
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Write the model as an ONNX graph, checked against the original."""
    from rnnlm_cli.commands.progress import Display
    from rnnlm_cli.inference.load import model_path

    run = model_path(model, Display())
    name = run.resolve().name + f".{form}" * (form != "onnx") + ".int8" * int8
    with needing_extra("export"):
        from rnnlm_cli.export import bundle
    result = bundle.export(run, out or Path("export", f"{name}.onnx"), form, int8, given, Display())
    if as_json:
        print_json(result)
        return
    say(
        f"{result['bytes'] / 1e6:,.2f} MB. Against torch on validation text, log probabilities "
        f"differ by at most {result['largest_difference']:.1g}, and perplexity by "
        f"{result['perplexity_ratio'] - 1:+.2%}."
    )
    print(harmless("\n".join(reversed(result["files"]))))
