"""The first stage of `train` and `ngram`: from the files of a request to token ids."""

from pathlib import Path

import numpy as np

from rnnlm_cli.events import Watcher
from rnnlm_cli.models.saved_model import SavedModel
from rnnlm_cli.settings.checks import parse_seconds
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.group import LEARNT_TOKENIZERS
from rnnlm_cli.settings.idle_flags import warn_of_idle_flags
from rnnlm_cli.storage.folders import is_run
from rnnlm_cli.storage.outputs import source_hashes
from rnnlm_cli.storage.packed.model_file import is_model_file
from rnnlm_cli.text.corpus.earlier_run import EarlierRun
from rnnlm_cli.text.corpus.hashes import NONE
from rnnlm_cli.text.corpus.prepare import prepare
from rnnlm_cli.text.tokenizers.saved import RUN_FILE
from rnnlm_cli.training.job import Text
from rnnlm_cli.training.plan.size import plan_limit
from rnnlm_cli.training.request import Request
from rnnlm_cli.training.start.parent.inheritance import Parent


def read_text(
    request: Request,
    parent: Parent | None,
    work: Path,
    watcher: Watcher,
    same_sequence: bool = False,
    for_arpa: bool = False,
    limits_size: bool = False,
) -> Text:
    """The token ids go into the folder `work`.

    With `same_sequence`, a run that lends its tokenizer also sets the default of `--sequence`.
    With `limits_size`, the vocabulary has to fit in a model file of the usual size.
    """
    assert request.sources
    plan = Plan(request.given)
    plan.reasons |= request.reasons
    if limits_size:
        plan_limit(plan, parse_seconds(plan.get("time") or "0"))
    earlier: EarlierRun | None
    earlier_sources = NONE
    if parent:
        parent.fix_settings(plan)
        earlier = parent.as_earlier_run()
        earlier_sources = parent.source_hashes()
    else:
        lender = tokenizer_lender(request)
        earlier = lender.as_earlier_run() if lender else None
        if lender:
            earlier_sources = lender.source_hashes()
        if lender and same_sequence:
            plan.settle("sequence", lender.settings.sequence, "as in the run of --tokenizer")
    prepared = prepare(request.sources, earlier, plan, work, watcher, for_arpa)

    kind = plan.get("tokenizer")
    has_fixed_tokens = kind not in LEARNT_TOKENIZERS and not prepared.added
    warn_of_idle_flags(request.flags, tokenizer=kind, has_fixed_tokens=has_fixed_tokens)
    files = list(request.sources.files)
    if not earlier and kind not in LEARNT_TOKENIZERS:
        files.append(Path(kind).expanduser())
    hashes = np.concatenate([source_hashes(files), earlier_sources])
    return Text(prepared, plan, hashes, watcher.clock())


def tokenizer_lender(request: Request) -> SavedModel | None:
    """The model that `--tokenizer` names. `word` is a keyword, and `./word` may be a run."""
    name = request.given.get("tokenizer", "auto")
    if name in ("auto", *LEARNT_TOKENIZERS):
        return None
    path = Path(name).expanduser()
    if path.name == RUN_FILE:
        path = path.parent
    return SavedModel(path, "recurrent", "ngram") if is_run(path) or is_model_file(path) else None
