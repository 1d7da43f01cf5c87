"""`rnnlm score`"""

import contextlib
import sys
from pathlib import Path
from typing import Any

from typer import Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import print_json
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.spreadsheet import require_table_name, table_writer
from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.group import Given
from rnnlm_cli.settings.inference import Mixing
from rnnlm_cli.settings.training import Reading, Running
from rnnlm_cli.text.normalise import harmless

_COLUMNS = {
    "": "log10_prob tokens oov perplexity text",
    "per_token": "sentence_id token_id token surprisal entropy text word_id oov",
    "per_word": "sentence_id word_id word surprisal tokens oov",
}


@flags.command(Mixing, Reading, Running)
def score(
    given: Given,
    display: Display,
    text: flags.Texts = None,
    model: flags.Model = None,
    per_token: bool = Option(False, "--per-token", help="One row for each token."),
    per_word: bool = Option(False, "--per-word", help="One row for each word."),
    context: bool = Option(False, "--context", help="Read each line after those above it."),
    out: Path | None = Option(None, help="Write a .csv or .tsv table for a spreadsheet here."),
    as_json: flags.Json = False,
) -> None:
    """Score every line or record of a text, as tab-separated rows in the same order."""
    from rnnlm_cli.inference.breakdown import token_rows, word_rows
    from rnnlm_cli.inference.score import Scorer
    from rnnlm_cli.models.loading import load_mixed, model_path, text_or_held_out, warn_if_fitted_on
    from rnnlm_cli.storage.files import require_writable
    from rnnlm_cli.text.readers import bare_suffix
    from rnnlm_cli.text.records.formats import SUFFIXES

    if per_token and per_word:
        raise InputError("--per-token and --per-word are two different tables. Choose one.")
    path = model_path(model, display)
    files, reading = text_or_held_out(text, given, path, display)
    if out:
        require_table_name(out)
        require_writable(out, files)
    loaded = load_mixed(path, given, display)
    warn_if_fitted_on(files, loaded.fitted_on)
    detail = "per_token" if per_token else "per_word" if per_word else ""
    columns, headed = _COLUMNS[detail].split(), False
    numbered = reading.extract or loaded.sequence == "document"
    numbered = numbered or any(bare_suffix(file) in SUFFIXES for file in files)
    columns += ["label"] * bool(loaded.labels)
    header = columns if detail else ["record", *columns]
    note = display.note if text else None
    with table_writer(out, header) if out else contextlib.nullcontext() as write:
        for found, block in Scorer(loaded, entropy=per_token).of_files(
            files, reading, context, note
        ):
            if len(files) == 1 and not block.are_records and "\n" in block.texts[0]:
                display.note("This model reads a file as one document. Records get a row each.")
            for scored, number in zip(found, block.numbers, strict=False):
                label = getattr(scored.text, "label", loaded.label)
                labelled = {"label": loaded.tokenizer.known_label(label)} if label else {}
                totals = scored.totals() | {"text": scored.text, "record": number} | labelled
                rows: list[dict[str, Any]] = [totals]
                if detail:
                    parts = (token_rows if per_token else word_rows)(scored, loaded.tokenizer)
                    rows = [{"sentence_id": number} | part | labelled for part in parts]
                if as_json:
                    print_json(totals | ({detail: parts} if detail else {}))
                elif not (headed or write):
                    columns += ["record"] * bool(not detail and (block.are_records or numbered))
                    headed = True
                    print(*columns, sep="\t")
                for row in rows:
                    if write:
                        write(row)
                    elif not as_json:
                        print("\t".join(_cell(row[name]) for name in columns))
            sys.stdout.flush()  # a pipe gets its answers before the next read can block


def _cell(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.6f}"
    return harmless(str(value)).replace("\t", "\\t").replace("\n", "\\n")
