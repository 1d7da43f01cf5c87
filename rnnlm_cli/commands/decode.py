"""`rnnlm decode`"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from typer import Argument, Option

from rnnlm_cli.commands.common import flags
from rnnlm_cli.commands.common.recognition import (
    Hotwords,
    Reference,
    Tune,
    hotword_names,
    named_files,
    show_report,
    warn_if_nothing_to_tune,
)
from rnnlm_cli.commands.common.transcripts import (
    Record,
    as_record,
    require_fitting_flags,
    require_one_clip,
    write_transcripts,
)
from rnnlm_cli.commands.terminal.progress import Display
from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.inference import Decoding, Labelling, Using


@flags.command(
    without=["field", "extract"],
    threads="Processes that share the clips. Each holds a copy of the model.",
    device="The device for fitting a mixture. The search always runs on the CPU.",
)  # fmt: skip
def decode(
    options: Decoding,
    labelling: Labelling,
    using: Using,
    display: Display,
    scores: Path = Argument(help="A .npy or .npz file, or a folder of them. Each array is a clip."),
    model: flags.Model = None,
    labels: Path | None = Option(
        None,
        metavar="FILE",
        help="The recogniser's vocab.json or token list.",
        show_default="the one beside the scores",
    ),
    hotwords: Hotwords = None,
    reference: Reference = None,
    tune: Tune = False,
    out: Path | None = Option(
        None,
        metavar="FILE",
        help="Write the transcripts here, as .txt, .csv, .tsv, .jsonl, .ctm or .srt.",
    ),
    as_json: flags.Json = False,
) -> None:
    """Turn a CTC recogniser's scores into transcripts.

    rnnlm decode clips.npz --labels vocab.json
    rnnlm decode clips.npz --reference truth.txt --tune
    rnnlm decode talk.npy --frame-seconds 0.02 --out talk.srt
    """
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # processes share the cores. numpy reads this once
    from rnnlm_cli.inference.mixing import load_to_generate
    from rnnlm_cli.models.loading import language_model_path
    from rnnlm_cli.recognition.clip_set import ClipSet
    from rnnlm_cli.recognition.error_rates import trained_share
    from rnnlm_cli.recognition.labels import files_read_for, labels_beside
    from rnnlm_cli.recognition.nbest import read_references
    from rnnlm_cli.recognition.scores import score_files
    from rnnlm_cli.recognition.search import Found

    if tune and not reference:
        raise InputError("--tune needs --reference, to know which transcripts are right.")
    if Path(using.label).suffix in (".json", ".txt"):
        raise InputError("--label names a category. For the recogniser's labels, use --labels.")
    files = score_files(scores, using, display.note)
    path = language_model_path(model, using, display)
    labels = labels or labels_beside(scores)
    if out:
        read = [*files, *files_read_for(labels), *named_files(hotwords, reference)]
        flags.require_out(out, read, path, using)
    require_fitting_flags(out, options)
    if tune:
        warn_if_nothing_to_tune(options)
    names = hotword_names(hotwords, using)
    references = read_references(reference, using) if reference else {}
    using = using.without("exclude")  # it chose among the clips, and is not for --fit-on
    transcripts: list[Record] = []

    def records(decoded: Iterable[tuple[str, Found]]) -> Iterator[Record]:
        for id_, found in decoded:
            record = as_record(id_, found, options.nbest)
            if as_json:
                transcripts.append(record)
            elif not out:
                display.clear()
            yield record

    with display:
        clips = ClipSet(files, labels, references, options, labelling, display)
        require_one_clip(out, clips.ids)
        loaded = load_to_generate(path, using, display, uses_threads=True)
        with contextlib.closing(clips.decoded(loaded, names, using, tune)) as decoded:
            write_transcripts(records(decoded), out, options.nbest, as_json)
    if as_json or reference:
        report = clips.report()
        if references:
            report["trained_share"] = trained_share(loaded, references.values())
        show_report(report, {"transcripts": transcripts}, as_json, to_stdout=bool(out))
