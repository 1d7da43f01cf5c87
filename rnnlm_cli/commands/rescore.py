"""`rnnlm rescore`"""

from pathlib import Path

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
    write_rows,
)
from rnnlm_cli.commands.spreadsheet import require_table_or_plain_name
from rnnlm_cli.errors import InputError
from rnnlm_cli.settings.group import warn_of_idle_flags
from rnnlm_cli.settings.inference import Rescoring, Using
from rnnlm_cli.settings.training import SELECTING_FLAGS


@flags.command(without=SELECTING_FLAGS)
def rescore(
    weights: Rescoring,
    using: Using,
    display: Display,
    nbest: Path = Argument(help="A table, mlm-scoring JSON, or an ESPnet or Kaldi folder."),
    model: flags.Model = None,
    hotwords: Hotwords = None,
    reference: Reference = None,
    tune: Tune = False,
    out: Path | None = Option(
        None, metavar="FILE", help="Write the winners here. A .csv or .tsv gets a table."
    ),
    costs: bool = Option(False, "--costs", help="Write each hypothesis's cost, for Kaldi."),
    as_json: flags.Json = False,
) -> None:
    """Pick the best of a speech recogniser's hypotheses.

    rnnlm rescore nbest.tsv --reference truth.txt --tune
    """
    from rnnlm_cli.models.loading import language_model_path, load_mixed
    from rnnlm_cli.recognition.nbest import files_of_folder, read_nbest, read_references
    from rnnlm_cli.recognition.rescore import rescore

    path = language_model_path(model, using, display)
    if out:
        read = [nbest, *files_of_folder(nbest), *named_files(hotwords, reference)]
        flags.require_out(out, read, path, using)
        require_table_or_plain_name(out)
    only_costs = costs and not reference
    lists = read_nbest(nbest, using, weights, words_only=only_costs)
    references = read_references(reference, using) if reference else lists.references
    only_costs &= not references
    warn_of_idle_flags(
        weights.flags(), has_kaldi_costs=lists.has_kaldi_costs, only_costs=only_costs
    )
    if costs and hotwords:
        raise InputError("--costs writes the model's own costs, so it takes no --hotwords.")
    names = hotword_names(hotwords, using)
    if tune:
        warn_if_nothing_to_tune(weights)
    with display:
        loaded = load_mixed(path, using, display)
        warn_of_idle_flags(
            weights.flags(), has_unknown_words="<0x00>" not in loaded.tokenizer.tokens
        )
        result = rescore(loaded, lists.hypotheses, references, names, weights, tune, display)

    rows: list[tuple[str, str | float]]
    if costs:
        name = "costs"
        columns = ["key", "cost"]
        pairs = zip(lists.hypotheses, result.costs.tolist(), strict=True)
        rows = [(hypothesis.key, round(cost, 4)) for hypothesis, cost in pairs]
    else:
        name = "transcripts"
        columns = ["id", "text"]
        rows = [(winner.utterance, winner.text) for winner in result.winners]
    write_rows(rows, columns, out, as_json)
    results = {name: [dict(zip(columns, row, strict=True)) for row in rows]}
    show_report(result.report, results, as_json, to_stdout=bool(out))
