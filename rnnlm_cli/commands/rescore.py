"""`rnnlm rescore`"""

import sys
from pathlib import Path

from typer import Argument, Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import print_json, print_rows
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.config import Given, Mixing, Reading, Rescoring, Running
from rnnlm_cli.idle_flags import warn_of_idle_flags
from rnnlm_cli.text.normalise import harmless


@flags.command(
    Rescoring, Mixing, Reading, Running, field="No effect here: a list has fixed columns."
)
def rescore(
    given: Given,
    display: Display,
    nbest: Path = Argument(help="A table, mlm-scoring JSON, or an ESPnet or Kaldi folder."),
    model: flags.Model = None,
    reference: Path | None = Option(None, help="True transcripts, as `id words`, for error rates."),
    tune: bool = Option(False, "--tune", help="Search for the best weights."),
    out: Path | None = Option(None, help="Write the winners here, not to stdout."),
    costs: bool = Option(False, "--costs", help="Write each hypothesis's cost, for Kaldi."),
    as_json: flags.Json = False,
) -> None:
    """Pick the best of a speech recogniser's hypotheses."""
    from rnnlm_cli.inference.recognition.nbest import FILE_NAMES, read_nbest, read_references
    from rnnlm_cli.inference.recognition.rescore import rescore
    from rnnlm_cli.models.loading import load_mixed, model_path
    from rnnlm_cli.storage.files import require_writable, write_atomically

    path = model_path(model, display)
    if out:
        models = [path, Path(given["mix"])] if "mix" in given else [path]
        read = [file for file in nbest.rglob("*") if file.name in FILE_NAMES]
        require_writable(
            out, [nbest, reference, *read, *models, *(f for m in models for f in m.glob("*"))]
        )
    reading = Reading.among(given)
    chooses = not costs or bool(reference)
    lists = read_nbest(nbest, reading, Rescoring.among(given), words_only=not chooses)
    references = read_references(reference, reading) if reference else lists.references
    warn_of_idle_flags(
        given | {name: True for name, value in [("costs", costs), ("as_json", as_json)] if value},
        chooses=chooses or references,
        has_kaldi_costs=lists.has_kaldi_costs,
        to_file=out,
    )
    with display:
        loaded = load_mixed(path, given, display)
        warn_of_idle_flags(given, spells_all="<0x00>" in loaded.tokenizer.tokens)
        result = rescore(loaded, lists.hypotheses, references, given, tune, display)
    if tune and not given.keys() >= {"lm_weight", "word_bonus"}:
        display.note(
            f"The weights were tuned on {nbest}, so its error rate looks a little too good. For "
            "a fair one, give them to --lm-weight and --word-bonus with another list."
        )

    if costs:
        lines = [f"{h.key} {c:.4f}" for h, c in zip(lists.hypotheses, result.costs, strict=True)]
    else:
        lines = [f"{winner.utterance} {winner.text}".rstrip() for winner in result.winners]
    if out:
        write_atomically(out, "\n".join(lines) + "\n")
    elif not as_json:
        print(harmless("\n".join(lines)))
    if as_json:
        print_json(result.report)
        return
    rows = [
        (name, f"{value:.2f}%" if "wer" in name else f"{value:g}" if name != "unit" else str(value))
        for name, value in result.report.items()
    ]
    print_rows(rows, "<>", sys.stdout if out else sys.stderr)
