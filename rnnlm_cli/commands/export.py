"""`rnnlm export`"""

from pathlib import Path
from typing import Literal

from rich.filesize import decimal
from typer import Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.terminal import print_json, say
from rnnlm_cli.errors import InputError, needing_extra, quoted
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.settings.training import ENCODING_FLAGS, Reading
from rnnlm_cli.text.normalise import harmless


@flags.command(
    without=[
        "mix",
        "mix_weight",
        "fit_on",
        "remember",
        *(Reading.fields().keys() - ENCODING_FLAGS),
    ],
    encoding="The encoding of --block.",
    device="Where torch runs, to check a graph or to pack an old run.",
)
def export(
    using: Using,
    display: Display,
    model: flags.Network = None,
    form: Literal["onnx", "web", "html", "sherpa-online", "sherpa-offline"] = Option(
        "onnx", "--format", metavar="NAME", help="onnx, web, html, sherpa-online or sherpa-offline."
    ),
    int8: bool = Option(False, "--int8", help="Use 8-bit weights where ONNX Runtime can."),
    block: flags.Block = None,
    allow_private: bool = Option(
        False, "--allow-private", help="Export even a model that recites private strings."
    ),
    out: Path | None = Option(
        None,
        metavar="PATH",
        help="The graph or the page to write, or for web the folder.",
        show_default="in export/",
    ),
    as_json: flags.Json = False,
) -> None:
    """Write the model for a web page, or as an ONNX graph.

    rnnlm export --format html --out model.html
    rnnlm export --format web --out site
    rnnlm export --int8 --out model.onnx
    """
    from rnnlm_cli.export.common import open_exportable
    from rnnlm_cli.models.loading import model_path

    is_page = form in ("web", "html")
    if is_page and int8:
        raise InputError("--int8 is for ONNX graphs. For a smaller page, use `rnnlm shrink`.")
    if block and not is_page:
        raise InputError("--block is for a page's suggestions. Give --format html or web.")
    saved = open_exportable(model_path(model, display, "recurrent"), using, allow_private)
    if is_page:
        from rnnlm_cli.export.web_files import export_web
        from rnnlm_cli.text.readers import read_lines

        blocked = list(read_lines(block, using)) if block else []
        with display:
            result = export_web(saved, out, form, using, display, blocked)
        files = result["files"]
        summary = "Open the page in a browser. It needs no server and no network."
        if form == "web":
            server = f"python -m http.server -b 127.0.0.1 -d {quoted(Path(files[0]).parent)}"
            summary = f"To try it, run `{server}` and open http://127.0.0.1:8000."
    else:
        with needing_extra("export"):
            from rnnlm_cli.export.onnx_files import export_onnx
        result = export_onnx(saved, out, form, int8, using, display)
        files = result["files"][::-1]
        summary = (
            f"Against torch, log probabilities differ by at most {result['largest_difference']:.1g}"
            f", and perplexity by {result['perplexity_ratio'] - 1:+z.2%}."
        )
    if as_json:
        print_json(result)
        return
    say(f"{decimal(result['bytes'])}. {summary}")
    print(harmless("\n".join(files)))
