"""`rnnlm decode`"""

import contextlib
import sys
from pathlib import Path
from typing import Any

from typer import Argument, Option

from rnnlm_cli.commands.common import flags
from rnnlm_cli.commands.common.recognition import (
    Reference,
    Tune,
    named_files,
    row_writer,
    show_report,
    warn_if_nothing_to_tune,
)
from rnnlm_cli.commands.common.spreadsheet import require_table_or_plain_name
from rnnlm_cli.commands.terminal.progress import Display
from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.idle_flags import warn_of_idle_flags
from rnnlm_cli.settings.inference import Decoding, Labelling, Mixing
from rnnlm_cli.settings.training import Reading, Running


@flags.command(
    Decoding, Labelling, Mixing, Reading, Running,
    without=["field", "extract"],
    threads="Processes that share the clips. Each holds a copy of the model.",
    device="The device for fitting a mixture. The search always runs on the CPU.",
)  # fmt: skip
def decode(
    given: Given,
    display: Display,
    scores: Path = Argument(help="A .npy or .npz file, or a folder of them. Each array is a clip."),
    model: flags.Model = None,
    labels: Path | None = Option(
        None,
        metavar="FILE",
        help="The recogniser's vocab.json or token list.",
        show_default="the one beside the scores",
    ),
    hotwords: Path | None = Option(None, metavar="FILE", help="Names to favour, one on each line."),
    reference: Reference = None,
    tune: Tune = False,
    out: Path | None = Option(
        None, metavar="FILE", help="Write the transcripts here. A .csv or .tsv gets a table."
    ),
    as_json: flags.Json = False,
) -> None:
    """Turn a CTC recogniser's scores into transcripts.

    rnnlm decode clips.npz --labels vocab.json
    rnnlm decode clips.npz --reference truth.txt --tune
    """
    from rnnlm_cli.inference.recognition.ctc.clip_set import ClipSet
    from rnnlm_cli.inference.recognition.ctc.clips import score_files
    from rnnlm_cli.inference.recognition.ctc.decoder import read_hotwords
    from rnnlm_cli.inference.recognition.ctc.label_files import files_read_for
    from rnnlm_cli.inference.recognition.ctc.labels import labels_beside
    from rnnlm_cli.inference.recognition.ctc.processes import SearchProcesses
    from rnnlm_cli.inference.recognition.error_rates import trained_share
    from rnnlm_cli.inference.recognition.nbest import read_references
    from rnnlm_cli.models.loading import language_model_path, load_to_generate

    if tune and not reference:
        raise InputError("--tune needs --reference, to know which transcripts are right.")
    if Path(given.get("label", "")).suffix in (".json", ".txt"):
        raise InputError("--label names a category. For the recogniser's labels, use --labels.")
    reading = Reading.among(given)
    files = score_files(scores, reading, display.note)
    path = language_model_path(model, given, display)
    labels = labels or labels_beside(scores)
    if out:
        read = [*files, *files_read_for(labels), *named_files(hotwords, reference)]
        flags.require_out(out, read, path, given)
        require_table_or_plain_name(out)
    if not hotwords:
        warn_of_idle_flags(given, ["hotword_bonus"], "there are no --hotwords")
    if tune:
        warn_if_nothing_to_tune(given)
    names = read_hotwords(hotwords, reading) if hotwords else []
    references = read_references(reference, reading) if reference else {}
    given.pop("exclude", None)  # it chose among the clips, and is not for --fit-on
    with display:
        clips = ClipSet(files, labels, references, given, display)
        loaded = load_to_generate(
            path, given, display, decodes=bool(hotwords or reference), uses_threads=True
        )
        searchers = SearchProcesses(
            loaded, clips.labels, names, clips.trial_texts, clips.processes, display
        )
        if tune:
            clips.tune(searchers)
        nbest = given.get("nbest")
        columns = ["id", "score", "text"] if nbest else ["id", "text"]
        transcripts = []
        with (
            contextlib.closing(clips.decoded(searchers)) as decoded,
            row_writer(out, columns, as_json) as write_row,
        ):
            for id_, found in decoded:
                transcript: dict[str, Any] = {"id": id_, "text": found[0].text}
                if not (out or as_json):
                    display.clear()
                if nbest:
                    transcript["nbest"] = []
                    for each in found[:nbest]:
                        transcript["nbest"].append({"text": each.text, "score": each.score})
                        write_row([id_, round(each.score, 4), each.text])
                else:
                    write_row([id_, found[0].text])
                sys.stdout.flush()
                if as_json:
                    transcripts.append(transcript)
    if as_json or reference:
        report = clips.report()
        if references:
            report["trained_share"] = trained_share(loaded, references)
        show_report(report, {"transcripts": transcripts}, as_json, to_stdout=bool(out))
