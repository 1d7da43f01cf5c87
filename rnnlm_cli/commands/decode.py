"""`rnnlm decode`"""

import contextlib
import sys
from pathlib import Path

from typer import Argument, Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.recognition import (
    Reference,
    Tune,
    require_out,
    show_report,
    warn_if_nothing_to_tune,
)
from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.idle_flags import (
    warn_of_idle_flags,
)
from rnnlm_cli.settings.inference import Decoding, Labelling, Mixing
from rnnlm_cli.settings.training import Reading, Running
from rnnlm_cli.text.normalise import harmless


@flags.command(
    Decoding, Labelling, Mixing, Reading, Running,
    without=["field", "extract"],
    threads="Processes that share the clips. Each holds a copy of the model.",
    device="For fitting a mixture. The search always runs on the CPU.",
)  # fmt: skip
def decode(
    given: Given,
    display: Display,
    scores: Path = Argument(help="A .npy or .npz file, or a folder of them: an array a clip."),
    model: flags.Model = None,
    labels: Path | None = Option(
        None, help="A vocab.json or a token list.", show_default="one beside the scores"
    ),
    hotwords: Path | None = Option(None, help="Names to favour, one on each line."),
    reference: Reference = None,
    tune: Tune = False,
    out: Path | None = Option(None, help="Write the transcripts here, not to stdout."),
    as_json: flags.Json = False,
) -> None:
    """Turn a CTC recogniser's scores into transcripts."""
    from rnnlm_cli.inference.recognition.ctc.clips import score_files
    from rnnlm_cli.inference.recognition.ctc.decoder import read_hotwords
    from rnnlm_cli.inference.recognition.ctc.job import Job
    from rnnlm_cli.inference.recognition.ctc.labels import labels_beside
    from rnnlm_cli.inference.recognition.ctc.processes import Searchers
    from rnnlm_cli.inference.recognition.nbest import read_references
    from rnnlm_cli.models.loading import load_to_generate, model_path
    from rnnlm_cli.storage.files import replacing

    if tune and not reference:
        raise InputError("--tune needs --reference, to know which transcripts are right.")
    if Path(given.get("label", "")).suffix in (".json", ".txt"):
        raise InputError("--label names a category. For the recogniser's labels, use --labels.")
    reading = Reading.among(given)
    files, path = score_files(scores, reading, display.note), model_path(model, display)
    labels = labels or labels_beside(scores)
    if out:
        require_out(out, [*files, labels, hotwords, reference], path, given)
    if as_json and not out:
        warn_of_idle_flags(given, ["nbest"], "--json takes the list's place; add --out")
    if not hotwords:
        warn_of_idle_flags(given, ["hotword_bonus"], "there are no --hotwords")
    if tune:
        warn_if_nothing_to_tune(given)
    names = read_hotwords(hotwords, reading) if hotwords else []
    references = read_references(reference, reading) if reference else {}
    given |= {name: flags.as_utf8(given[name]) for name in Labelling.names() if name in given}
    given.pop("exclude", None)  # it chose among the clips, and is not for --fit-on
    with display, contextlib.ExitStack() as stack:
        job = Job(files, labels, references, given, display)
        loaded = load_to_generate(
            path, given, display, decodes=bool(hotwords or reference), uses_threads=True
        )
        searchers = Searchers(loaded, job.labels, names, job.processes, display)
        if tune:
            job.tune(searchers)
        file = sys.stdout
        if out:
            file = stack.enter_context(
                stack.enter_context(replacing(out)).open("w", encoding="utf-8")
            )
        for line in stack.enter_context(contextlib.closing(job.lines(searchers))):
            if out or not as_json:
                display.clear()
                print(line if out else harmless(line), file=file, flush=True)
    if as_json or reference:
        show_report(job.report(), as_json, to_stdout=bool(out))
