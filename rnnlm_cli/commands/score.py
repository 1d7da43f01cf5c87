"""`rnnlm score`"""

import contextlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from typer import Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.spreadsheet import is_table_name, table_writer
from rnnlm_cli.commands.terminal import print_json, show
from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.inference import Using
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.settings.training import Reading

if TYPE_CHECKING:
    from rnnlm_cli.inference.score import Scored
    from rnnlm_cli.models.interface import LanguageModel

Row = dict[str, Any]
# The three tables. The last two are also keys in the JSON.
_COLUMNS = {
    "per_text": "log10_prob tokens oov perplexity text",
    "per_token": "sentence_id token_id token surprisal entropy text word_id oov",
    "per_word": "sentence_id word_id word surprisal tokens oov",
}


@flags.command()
def score(
    using: Using,
    display: Display,
    text: flags.Texts = None,
    model: flags.Model = None,
    per_token: bool = Option(False, "--per-token", help="Give a row for each token."),
    per_word: bool = Option(False, "--per-word", help="Give a row for each word."),
    context: bool = Option(False, "--context", help="Read each line after those above it."),
    out: Path | None = Option(
        None, metavar="FILE", help="Write a .csv or .tsv table for a spreadsheet here."
    ),
    cache: flags.Cache = False,
    as_json: flags.Json = False,
) -> None:
    """Score every line or record of a text. The rows are tab-separated, in the text's order.

    rnnlm score sentences.txt
    rnnlm score sentences.txt --per-word --out surprisal.csv
    """
    from rnnlm_cli.inference.score import Scorer
    from rnnlm_cli.models.loading import language_model_path, load_mixed
    from rnnlm_cli.models.texts import text_or_held_out

    if per_token and per_word:
        raise InputError("--per-token and --per-word are two different tables. Choose one.")
    table = "per_token" if per_token else "per_word" if per_word else "per_text"
    path = language_model_path(model, using, display)
    files, reading = text_or_held_out(text, using, path, display)
    if out:
        if not is_table_name(out):
            raise InputError(f"--out must end in .csv or .tsv, and {out} does not.")
        flags.require_out(out, files, path, using)
    loaded = load_mixed(path, using, display, cache=cache)
    if loaded.recalls:
        display.note("These scores are with recall: each depends on the text above it.")

    columns = _COLUMNS[table].split()
    columns += loaded.labels.column()
    note = display.note if text else None
    blocks = Scorer(loaded, entropy=per_token).of_files(files, reading, context, note)
    header_is_due = not (out or as_json)
    with contextlib.ExitStack() as stack:
        header = ["record", *columns] if table == "per_text" else columns
        if out:
            write_row = stack.enter_context(table_writer(out, header))
        for scores, block in blocks:
            if len(files) == 1 and not block.are_records and "\n" in block.texts[0]:
                display.note("This model reads a file as one document. Records get a row each.")
            if header_is_due:
                numbered = block.are_records or _needs_numbers(files, reading, loaded)
                if table == "per_text" and numbered:
                    columns.append("record")
                show("\t".join(columns))
                header_is_due = False
            for scored, number in zip(scores, block.numbers, strict=False):
                result, rows = _result_and_rows(scored, number, table, loaded)
                if as_json:
                    print_json(result)
                for row in rows:
                    if out:
                        write_row([row[name] for name in header])
                    elif not as_json:
                        show("\t".join(_cell(row[name]) for name in columns))
            sys.stdout.flush()  # a pipe gets its answers before the next read can block


def _needs_numbers(files: list[Path], reading: Reading, model: "LanguageModel") -> bool:
    """Whether the rows may fail to match the lines of the input one for one."""
    from rnnlm_cli.text.readers import bare_suffix
    from rnnlm_cli.text.records.formats import SUFFIXES

    if reading.extract or model.mode == Mode.DOCUMENT:
        return True
    return any(bare_suffix(file) in SUFFIXES for file in files)


def _result_and_rows(
    scored: "Scored", number: int, table: str, model: "LanguageModel"
) -> tuple[Row, list[Row]]:
    """One text's scores, as an object for JSON and as the rows of the table."""
    from rnnlm_cli.inference.score import token_rows, word_rows

    labelled = model.labels.column(scored.text)
    totals = scored.totals() | {"text": scored.text, "record": number} | labelled
    if table == "per_text":
        return totals, [totals]
    rows_of = token_rows if table == "per_token" else word_rows
    parts = rows_of(scored, model.tokenizer)
    rows = [{"sentence_id": number} | part | labelled for part in parts]
    return totals | {table: parts}, rows


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6f}"
    return str(value).replace("\t", "\\t").replace("\n", "\\n")
