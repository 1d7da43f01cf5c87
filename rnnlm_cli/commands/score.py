"""`rnnlm score`"""

import contextlib
import itertools
import sys
from pathlib import Path
from typing import Any

from typer import Option

from rnnlm_cli.commands import flags
from rnnlm_cli.commands.output import print_json
from rnnlm_cli.commands.progress import Display
from rnnlm_cli.commands.spreadsheet import require_table_name, table_writer
from rnnlm_cli.config import Given, Mixing, Reading, Running
from rnnlm_cli.errors import InputError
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
    from rnnlm_cli.text.records import SUFFIXES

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
    columns, numbers = _COLUMNS[detail].split(), itertools.count(1)
    any_records = any(bare_suffix(file) in SUFFIXES for file in files)
    header = columns if detail else ["record", *columns]
    with table_writer(out, header) if out else contextlib.nullcontext() as write:
        for block, are_records in Scorer(loaded, entropy=per_token).of_files(
            files, reading, context
        ):
            for scored, number in zip(block, numbers, strict=False):
                totals = scored.totals() | {"text": scored.text, "record": number}
                rows: list[dict[str, Any]] = [totals]
                if detail:
                    parts = (token_rows if per_token else word_rows)(scored, loaded.tokenizer)
                    rows = [{"sentence_id": number} | part for part in parts]
                if as_json:
                    print_json(totals | ({detail: parts} if detail else {}))
                elif number == 1 and not write:
                    columns += ["record"] * (not detail and (are_records or any_records))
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
