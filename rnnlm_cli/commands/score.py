"""`rnnlm score`"""

import contextlib
import itertools
import math
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.spreadsheet import is_table_name, table_writer
from rnnlm_cli.commands.terminal import as_json_line, figure, print_verbatim, show
from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.inference import Scoring, Using
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.settings.training import Reading

if TYPE_CHECKING:
    from rnnlm_cli.models.interface import LanguageModel
    from rnnlm_cli.text.items import Block

Row = dict[str, Any]
Write = Callable[["Block", dict[int, Row]], None]  # takes the rows of some places in a block
# The three tables. The last two are also keys in the JSON.
_COLUMNS = {
    "per_text": "log10_prob tokens oov perplexity text",
    "per_token": "sentence_id token_id token surprisal entropy text word_id oov",
    "per_word": "sentence_id word_id word surprisal tokens oov entropy",
}
_TOTALS: dict[str, type] = {"log10_prob": float, "perplexity": float, "tokens": int, "oov": int}
_OF_LABEL: dict[str, type] = {"best_label": str, "label_probability": float}
_OF_WORD: dict[str, type] = {"surprisal": float, "entropy": float}


@flags.command(
    first=list(Scoring.fields()),
    fit_on="The text for a percentile or a weight. The default is the run's validation text.",
)
def score(
    options: Scoring,
    using: Using,
    display: Display,
    text: flags.Texts = None,
    model: flags.Model = None,
    out: Path | None = Option(
        None, metavar="FILE", help="Write here: .csv, .tsv or .jsonl, or the input's own format."
    ),
    cache: flags.Cache = False,
    as_json: flags.Json = False,
) -> None:
    """Score every line or record of a text, in its order. Or keep some, or add their scores.

    rnnlm score sentences.txt --per-word --out surprisal.csv
    rnnlm score crawl.jsonl --annotate --below 95% --out clean.jsonl
    rnnlm score app.log --above 99%
    """
    from rnnlm_cli.inference.score_files import blocks_to_score, score_blocks
    from rnnlm_cli.inference.score_rows import Measurer
    from rnnlm_cli.models.loading import language_model_path, load_mixed
    from rnnlm_cli.models.texts import text_or_held_out

    options.require_sense(using, cache)
    path = language_model_path(model, using, display, needs_network=options.classify)
    files, reading = text_or_held_out(text, using, path, display)
    if out:
        flags.require_out(out, files, path, using)
    loaded = load_mixed(path, using, display, "%" in options.below + options.above, cache)
    if loaded.recalls:
        display.note("These scores are with recall: each depends on the text above it.")
    blocks = blocks_to_score(loaded, files, reading, options, display.note if text else None)
    first = next(blocks, None)
    are_records = bool(first and first.are_records)
    if first and len(files) == 1 and not are_records and "\n" in "".join(first.texts[:1]):
        display.note("This model reads a file as one document. Records get a row each.")
    lowest, highest = (
        _limit(limit, loaded, path, using, are_records, display)
        for limit in (options.above, options.below)
    )
    if lowest >= highest:
        raise InputError("No perplexity is both above --above and below --below. Swap the two.")
    read = kept = 0

    def use(block: "Block", rows: list[Row]) -> None:
        nonlocal read, kept
        chosen = {}
        for place, row in enumerate(rows):
            # A line without the wanted text is as odd as a line can be.
            lacks_text = block.numbers[place] in block.without_text
            perplexity = math.inf if lacks_text else row.get("perplexity", 0)
            if not (perplexity <= lowest or perplexity > highest):
                chosen[place] = _without_scores(row) if lacks_text else row
        write(block, chosen)
        read, kept = read + len(rows), kept + len(chosen)

    if first and _is_copied(options, first, as_json):
        writing = _copying(first, out, reading, options)
    else:
        is_numbered = are_records or _needs_numbers(files, reading, loaded)
        writing = _tabulating(out, as_json, options, loaded, is_numbered)
    with writing as write:
        if first and not first.texts:
            write(first, {})
        elif first:
            score_blocks(Measurer(loaded, options), itertools.chain([first], blocks), using, use)
    if options.below or options.above:
        display.note(f"Kept {kept:,} of {read:,}.")


def _limit(
    limit: str,
    model: "LanguageModel",
    path: Path,
    using: Using,
    are_records: bool,
    display: Display,
) -> float:
    """NaN if there is none: no perplexity is above or below that."""
    from rnnlm_cli.inference.score_files import perplexity_at
    from rnnlm_cli.models.texts import files_for_percentile

    if not limit.endswith("%"):
        return float(limit or math.nan)
    files, reading = files_for_percentile(path, using)
    perplexity = perplexity_at(float(limit[:-1]), model, files, reading, by_line=not are_records)
    text = using.fit_on or files[0]
    display.note(f"{limit} of {text} has a perplexity of at most {figure(perplexity)}.")
    return perplexity


def _without_scores(row: Row) -> Row:
    return {name: [] if isinstance(value, list) else None for name, value in row.items()}


def _is_copied(options: Scoring, first: "Block", as_json: bool) -> bool:
    """Whether the input's own records come out, and not a table."""
    if not options.annotate:
        has_table = as_json or options.per_token or options.per_word or options.classify
        return options.keeps_records and not has_table
    if as_json and first.are_records and not first.opened.kind.startswith("JSON"):
        raise InputError(f"--annotate writes {first.opened.kind} as it came. Leave out --json.")
    return first.are_records or first.opened.is_blank


@contextlib.contextmanager
def _copying(
    first: "Block", out: Path | None, reading: Reading, options: Scoring
) -> Iterator[Write]:
    from rnnlm_cli.storage.copies import copying

    added: dict[str, type] = {}
    if options.annotate:
        added = _OF_WORD if options.group else _TOTALS | (_OF_LABEL if options.classify else {})
    new_fields = {options.prefix + name: kind for name, kind in added.items()}

    def new_values(row: Row) -> Row:
        return {options.prefix + name: row[name] for name in added}

    with copying(first.opened, out, reading, new_fields, print_verbatim) as write:
        yield lambda block, rows: write(block, {n: new_values(row) for n, row in rows.items()})


@contextlib.contextmanager
def _tabulating(
    out: Path | None, as_json: bool, options: Scoring, model: "LanguageModel", is_numbered: bool
) -> Iterator[Write]:
    from rnnlm_cli.storage.files import replacing

    table = "per_token" if options.per_token else "per_word" if options.per_word else "per_text"
    columns = [
        *_COLUMNS[table].split(),
        *(_OF_LABEL if options.classify else model.labels.column()),
    ]
    header = ["record", *columns] if table == "per_text" else columns
    if table == "per_text" and is_numbered:
        columns.append("record")
    header_is_due = True

    def write(block: "Block", chosen: dict[int, Row]) -> None:
        nonlocal header_is_due
        results = [_result(block, place, row) for place, row in chosen.items()]
        rows = (row for result in results for row in _table_rows(result, table))
        if as_json or json_file:
            text = "".join(as_json_line(result) + "\n" for result in results)
            if json_file:
                json_file.write(text)
            if as_json:
                sys.stdout.write(text)
        if write_row:
            for row in rows:
                write_row([row[name] for name in header])
        elif not (out or as_json):
            lines = ["\t".join(columns)] if header_is_due else []
            lines += ["\t".join([_cell(row[name]) for name in columns]) for row in rows]
            if lines:
                show("\n".join(lines))
            header_is_due = False
        sys.stdout.flush()  # a pipe gets its answers before the next read can block

    with contextlib.ExitStack() as stack:
        json_file = write_row = None
        if out and is_table_name(out):
            write_row = stack.enter_context(table_writer(out, header))
        elif out and out.suffix.lower() in (".jsonl", ".ndjson"):
            partial = stack.enter_context(replacing(out))
            json_file = stack.enter_context(partial.open("w", encoding="utf-8", newline=""))
        elif out:
            raise InputError(f"--out must end in .csv, .tsv or .jsonl, and {out} does not.")
        yield write


def _needs_numbers(files: list[Path], reading: Reading, model: "LanguageModel") -> bool:
    """Whether the rows may fail to match the lines of the input one for one."""
    from rnnlm_cli.text.readers import bare_suffix
    from rnnlm_cli.text.records.formats import SUFFIXES

    if reading.extract or model.mode == Mode.DOCUMENT:
        return True
    return any(bare_suffix(file) in SUFFIXES for file in files)


def _result(block: "Block", place: int, row: Row) -> Row:
    """The object of `--json`. A line that is filtered or annotated stays whole."""
    text = block.texts[place]
    if block.records and not block.are_records:
        text = block.records[place].source.removeprefix("\ufeff").rstrip("\r\n")
    totals = {name: row[name] for name in ("log10_prob", "tokens", "oov", "perplexity")}
    return totals | {"text": text, "record": block.numbers[place]} | row


def _table_rows(result: Row, table: str) -> list[Row]:
    if table == "per_text":
        return [result]
    return [result | {"sentence_id": result["record"]} | part for part in result[table]]


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6f}"
    return "" if value is None else str(value).replace("\t", "\\t").replace("\n", "\\n")
