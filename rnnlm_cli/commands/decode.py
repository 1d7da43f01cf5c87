"""`rnnlm decode`, and how it writes transcripts. The ending of `--out` chooses the format."""

import contextlib
import math
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rich.cells import cell_len
from typer import Argument, Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.recognition import (
    Hotwords,
    Reference,
    Tune,
    hotword_names,
    named_files,
    show_report,
    warn_if_nothing_to_tune,
    write_lines,
    write_rows,
)
from rnnlm_cli.commands.spreadsheet import require_table_or_plain_name
from rnnlm_cli.commands.terminal import as_json_line
from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.inference import Decoding, Labelling, Using

Record = dict[str, Any]  # a clip's transcript, as JSON has it

# For subtitles.
_LINE_COLUMNS = 42  # a Chinese character takes two. A cue has one line or two
_LONGEST_SECONDS = 7.0
_SHORTEST_SECONDS = 1.0  # a cue stays at least this long, unless the next one comes sooner
_PAUSE_SECONDS = 0.8  # a longer pause always ends a cue
_SENTENCE_END = re.compile(r"[.?!。？！।؟…]\W*$")
_CLAUSE_END = re.compile(r"[,;:、，；：،]\W*$")
_NEVER_FIRST = tuple(",.?!、，。？！；：…）》」』”")
_NEVER_LAST = tuple("（《「『“")


@flags.command(
    without=["field", "extract"],
    threads="Processes that share the clips. Each holds a copy of the model.",
    device=flags.IN_NUMPY["device"],
)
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
    from rnnlm_cli.models.loading import language_model_path, load_to_generate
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
    ending = out.suffix.lower() if out else ""
    if ending in (".ctm", ".srt"):
        _require_times(ending, options)
    elif out and ending != ".jsonl":
        require_table_or_plain_name(out, ".txt, .csv, .tsv, .jsonl, .ctm or .srt")
    if tune:
        warn_if_nothing_to_tune(options)
    names = hotword_names(hotwords, using)
    references = read_references(reference, using) if reference else {}
    using = using.without("exclude")  # it chose among the clips, and is not for --fit-on
    transcripts: list[Record] = []

    def records(decoded: Iterable[tuple[str, Found]]) -> Iterator[Record]:
        for id_, (transcript, hypotheses) in decoded:
            words = [word.as_dict() for word in transcript.words]
            record: Record = {"id": id_, "text": transcript.text, "words": words}
            if options.nbest:
                record["nbest"] = [each._asdict() for each in hypotheses[: options.nbest]]
            if as_json:
                transcripts.append(record)
            elif not out:
                display.clear()
            yield record

    with display:
        clips = ClipSet(files, labels, references, options, labelling, display)
        if ending == ".srt" and len(clips.ids) > 1:
            raise InputError(
                f"A .srt file is for one recording, and there are {len(clips.ids):,} clips. Decode "
                "one .npy file at a time, or write .ctm or .jsonl."
            )
        loaded = load_to_generate(path, using, display, uses_threads=True)
        with contextlib.closing(clips.decoded(loaded, names, using, tune)) as decoded:
            _write(records(decoded), out, options.nbest, as_json)
    if as_json or reference:
        report = clips.report()
        if references:
            report["trained_share"] = trained_share(loaded, references.values())
        show_report(report, {"transcripts": transcripts}, as_json, to_stdout=bool(out))


def _require_times(ending: str, options: Decoding) -> None:
    if not options.frame_seconds:
        raise InputError(
            f"A {ending} file has times, so it needs --frame-seconds: the length of one frame of "
            "the recogniser. For wav2vec2, it is 0.02."
        )
    if options.nbest:
        raise InputError(
            f"A {ending} file holds only the best text. Leave out --nbest, or write .jsonl."
        )


def _write(records: Iterable[Record], out: Path | None, nbest: int, as_json: bool) -> None:
    if out and out.suffix.lower() == ".jsonl":
        write_lines(out, map(as_json_line, records))
    elif out and out.suffix.lower() == ".srt":
        write_lines(out, (cue for each in records for cue in srt_cues(each["text"], each["words"])))
    elif out and out.suffix.lower() == ".ctm":
        write_lines(out, _ctm_lines(records))
    else:
        columns = ["id", "score", "text"] if nbest else ["id", "text"]
        write_rows((row for record in records for row in _rows(record)), columns, out, as_json)


def _rows(record: Record) -> list[list[str | float]]:
    if "nbest" not in record:
        return [[record["id"], record["text"]]]
    return [[record["id"], round(each["score"], 4), each["text"]] for each in record["nbest"]]


def _ctm_lines(records: Iterable[Record]) -> Iterator[str]:
    for record in sorted(records, key=lambda record: record["id"]):
        for word in record["words"]:
            times = f"{word['start']:.3f} {word['end'] - word['start']:.3f}"
            yield f"{record['id']} 1 {times} {word['word']} {word['confidence']:.4f}"


class _Piece(NamedTuple):
    text: str  # a word, with the space before it if there is one
    start: float
    end: float


def srt_cues(text: str, words: list[dict[str, Any]]) -> Iterator[str]:
    """Timed words as the blocks of an SRT file, in cues that a viewer can read."""
    cues = [cue for phrase in _phrases(_pieces(text, words)) for cue in _cues(phrase)]
    next_starts = [*(cue[0].start for cue in cues[1:]), math.inf]
    for number, (cue, next_start) in enumerate(zip(cues, next_starts, strict=False), 1):
        start = cue[0].start
        end = max(cue[-1].end, min(start + _SHORTEST_SECONDS, next_start))
        lines = "\n".join(_lines(cue))
        yield f"{number}\n{_clock(start)} --> {_clock(end)}\n{lines}\n"


def _pieces(text: str, words: list[dict[str, Any]]) -> list[_Piece]:
    pieces: list[_Piece] = []
    place = 0
    for word in words:
        word_end = text.index(word["word"], place) + len(word["word"])
        piece = _Piece(text[place:word_end], word["start"], word["end"])
        place = word_end
        if pieces and _belong_together(pieces[-1], piece):
            earlier = pieces.pop()
            piece = _Piece(earlier.text + piece.text, earlier.start, piece.end)
        pieces.append(piece)
    return pieces


def _belong_together(before: _Piece, after: _Piece) -> bool:
    is_punctuation = after.text.startswith(_NEVER_FIRST) or before.text.endswith(_NEVER_LAST)
    return is_punctuation or after.start < before.end


def _ends_at(pieces: list[_Piece], cut: int) -> tuple[bool, bool, bool]:
    """Whether a sentence, a clause and a word end there. A larger value is a better cut."""
    before, after = pieces[cut - 1].text, pieces[cut].text
    return bool(_SENTENCE_END.search(before)), bool(_CLAUSE_END.search(before)), after[0] == " "


def _phrases(pieces: list[_Piece]) -> list[list[_Piece]]:
    phrases: list[list[_Piece]] = []
    for piece in pieces:
        if not phrases or piece.start - phrases[-1][-1].end > _PAUSE_SECONDS:
            phrases.append([])
        phrases[-1].append(piece)
    return phrases


def _cues(phrase: list[_Piece]) -> list[list[_Piece]]:
    """A phrase that is too long is cut at punctuation, or else at a pause in its middle half."""
    if len(phrase) == 1 or _fits(phrase):
        return [phrase]

    def merit(cut: int) -> tuple[tuple[bool, ...], bool, float, float]:
        pause = round(phrase[cut].start - phrase[cut - 1].end, 3)
        from_middle = abs(cut - len(phrase) / 2)
        return _ends_at(phrase, cut), from_middle <= len(phrase) / 4, pause, -from_middle

    edge = max(1, len(phrase) // 6)
    cut = max(range(edge, len(phrase) - edge + 1), key=merit)
    return _cues(phrase[:cut]) + _cues(phrase[cut:])


def _fits(cue: list[_Piece]) -> bool:
    if cue[-1].end - cue[0].start > _LONGEST_SECONDS or len(cue) > 2 * _LINE_COLUMNS:
        return False
    return max(map(cell_len, _lines(cue))) <= _LINE_COLUMNS


def _lines(cue: list[_Piece]) -> list[str]:
    """One line if it fits, or else two: cut at punctuation, or about equally long."""
    if len(cue) == 1 or cell_len(_text(cue)) <= _LINE_COLUMNS:
        return [_text(cue)]

    def merit(cut: int) -> tuple[bool, tuple[bool, ...], int]:
        columns = max(cell_len(_text(cue[:cut])), cell_len(_text(cue[cut:])))
        return columns <= _LINE_COLUMNS, _ends_at(cue, cut), -columns

    cut = max(range(1, len(cue)), key=merit)
    return [_text(cue[:cut]), _text(cue[cut:])]


def _text(pieces: list[_Piece]) -> str:
    return "".join(piece.text for piece in pieces).strip()


def _clock(seconds: float) -> str:
    whole_seconds, milliseconds = divmod(round(1000 * seconds), 1000)
    minutes, whole_seconds = divmod(whole_seconds, 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours:02}:{minutes:02}:{whole_seconds:02},{milliseconds:03}"
