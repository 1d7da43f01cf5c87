"""Where `decode` writes its transcripts. The ending of `--out` chooses the format."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rnnlm_cli.commands.common.recognition import row_writer, text_file
from rnnlm_cli.commands.common.spreadsheet import require_table_or_plain_name
from rnnlm_cli.commands.common.subtitles import srt
from rnnlm_cli.commands.terminal.output import as_json_line
from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.inference import Decoding

if TYPE_CHECKING:
    from rnnlm_cli.recognition.ctc.search import Found

Record = dict[str, Any]  # a clip's transcript, as JSON has it
_TIMED = (".ctm", ".srt")


def as_record(id_: str, found: "Found", nbest: int) -> Record:
    words = [word.as_dict() for word in found.transcript.words]
    record: Record = {"id": id_, "text": found.transcript.text, "words": words}
    if nbest:
        listed = found.hypotheses[:nbest]
        record["nbest"] = [{"text": each.text, "score": each.score} for each in listed]
    return record


def require_fitting_flags(out: Path | None, options: Decoding) -> None:
    ending = _ending(out)
    if ending in _TIMED:
        if not options.frame_seconds:
            raise InputError(
                f"A {ending} file has times, so it needs --frame-seconds: the length of one "
                "frame of the recogniser. For wav2vec2, it is 0.02."
            )
        if options.nbest:
            raise InputError(
                f"A {ending} file holds only the best text. Leave out --nbest, or write .jsonl."
            )
    elif out and ending != ".jsonl":
        require_table_or_plain_name(out, ".txt, .csv, .tsv, .jsonl, .ctm or .srt")


def require_one_clip(out: Path | None, ids: list[str]) -> None:
    if _ending(out) == ".srt" and len(ids) > 1:
        raise InputError(
            f"A .srt file is for one recording, and there are {len(ids):,} clips. Decode one "
            ".npy file at a time, or write .ctm or .jsonl."
        )


@contextlib.contextmanager
def transcript_writer(
    out: Path | None, nbest: int, as_json: bool
) -> Iterator[Callable[[Record], object]]:
    """Yields a function that writes one clip."""
    ending = _ending(out)
    if out and ending == ".jsonl":
        with text_file(out) as file:
            yield lambda record: print(as_json_line(record), file=file)
    elif out and ending == ".srt":
        with text_file(out) as file:
            yield lambda record: file.write(srt(record["text"], record["words"]))
    elif out and ending == ".ctm":
        lines_by_id: dict[str, str] = {}  # the file must be sorted, so it is written at the end
        with text_file(out) as file:
            yield lambda record: lines_by_id.update({record["id"]: _ctm_lines(record)})
            file.writelines(lines_by_id[id_] for id_ in sorted(lines_by_id))
    else:
        columns = ["id", "score", "text"] if nbest else ["id", "text"]
        with row_writer(out, columns, as_json) as write_row:
            yield lambda record: [write_row(row) for row in _rows(record)]


def _rows(record: Record) -> list[list[str | float]]:
    if "nbest" not in record:
        return [[record["id"], record["text"]]]
    return [[record["id"], round(each["score"], 4), each["text"]] for each in record["nbest"]]


def _ctm_lines(record: Record) -> str:
    return "".join(
        f"{record['id']} 1 {word['start']:.3f} {word['end'] - word['start']:.3f} "
        f"{word['word']} {word['confidence']:.4f}\n"
        for word in record["words"]
    )


def _ending(out: Path | None) -> str:
    return out.suffix.lower() if out else ""
