"""Scoring the lines or records of files: in their order, in flat memory, and on every core."""

import itertools
import shutil
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnlm_cli.errors import InputError
from rnnlm_cli.helpers import WAITING, helpers
from rnnlm_cli.inference.score import Scorer
from rnnlm_cli.inference.score_rows import Measurer, Row
from rnnlm_cli.models.interface import LanguageModel
from rnnlm_cli.settings.inference import Scoring, Using
from rnnlm_cli.settings.modes import Mode
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.system import default_threads
from rnnlm_cli.text.buckets import in_groups
from rnnlm_cli.text.items import Block, Note, RecalledReading, read_items
from rnnlm_cli.text.labels import LabelField, Labelled, like
from rnnlm_cli.text.readers import display_name, is_pipe
from rnnlm_cli.text.records.fields import FieldReader
from rnnlm_cli.text.records.formats import PLAIN, open_file
from rnnlm_cli.text.sequences import documents, require_short_document

_TEXTS_AT_ONCE, _CHARACTERS_AT_ONCE = 4096, 250_000
# Helpers start for files of so many bytes, or when a pipe gives so many characters at once.
_LARGE_FILES, _FAST_PIPE = 500_000, 16_000

Use = Callable[[Block, list[Row]], None]


def blocks_to_score(
    model: LanguageModel, files: Sequence[Path], reading: Reading, options: Scoring, note: Note
) -> Iterator[Block]:
    label = model.labels.field_to_read()
    if options.classify and label:
        label = label._replace(overruled=True)
    if options.group:
        model.start()  # it may need --label
        label = LabelField(options.group, "--group needs that field in every row.", False)
    reading = RecalledReading.of_reading(
        reading, is_live=True, keeps_records=options.keeps_records, skips_bad=options.skip_bad
    )
    items = read_items(files, reading, note, label)
    for _, blocks in itertools.groupby(items, key=lambda block: block.file):
        if options.group:
            yield from _in_whole_groups(blocks)
            continue
        for block in documents(blocks) if model.mode == Mode.DOCUMENT else blocks:
            first = 0
            # A block without texts is passed on too, since it shows the format.
            for texts in list(in_groups(block.texts, _cost, _CHARACTERS_AT_ONCE)) or [[]]:
                yield block.part(slice(first, first + len(texts)))
                first += len(texts)


def _cost(text: str) -> int:
    return len(text) + _CHARACTERS_AT_ONCE // _TEXTS_AT_ONCE


def _in_whole_groups(blocks: Iterable[Block]) -> Iterator[Block]:
    """The last group of a block waits, because it may go on. An empty row does not end one."""
    waiting, group = None, ""
    for block in blocks:
        block = waiting.then(block) if waiting else block
        first = 0  # of the last group
        for place, text in enumerate(block.texts):
            if isinstance(text, Labelled) and text.label != group:
                group, first = text.label, place
            block.texts[place] = Labelled(text, group)
        if first:
            yield block.part(slice(first))
        waiting = block.part(slice(first, None))
        require_short_document(sum(map(len, waiting.texts)))
    if waiting:
        yield waiting


def score_blocks(measurer: Measurer, blocks: Iterator[Block], using: Using, use: Use) -> None:
    """`use` gets each block with its rows as soon as they are ready, even if the input waits."""
    options = measurer.options
    if options.context:
        for scores, block in measurer.scorer.in_context(blocks):
            use(block, list(map(measurer.row, scores)))
        return
    workers = 1 if measurer.model.recalls else options.workers or _usual_workers(measurer, using)
    for block in blocks:
        if workers > 1 and (options.workers or _is_of_large_input(block)):
            return _in_helpers(measurer, itertools.chain([block], blocks), workers, use)
        use(block, measurer(block.texts))


def _usual_workers(measurer: Measurer, using: Using) -> int:
    """One process is enough to keep a GPU busy."""
    if measurer.model.order:
        return default_threads()
    may_have_gpu = shutil.which("nvidia-smi") if using.device == "auto" else using.device != "cpu"
    return 1 if may_have_gpu else using.threads or default_threads()


def _is_of_large_input(block: Block) -> bool:
    path = block.opened.path
    if is_pipe(path):
        return sum(map(len, block.texts)) > _FAST_PIPE
    return path.stat().st_size > _LARGE_FILES or block.before > _TEXTS_AT_ONCE


def _in_helpers(measurer: Measurer, blocks: Iterator[Block], workers: int, use: Use) -> None:
    """This thread reads, the helpers score, and one more thread gives the rows to `use`."""
    failed = False

    def finish(block: Block, rows: Future[list[Row]]) -> None:
        nonlocal failed
        if not failed:  # nothing may follow a block that was lost
            failed = True
            use(block, rows.result())
            failed = False

    waiting: deque[Future[None]] = deque()
    with ThreadPoolExecutor(1) as writer, helpers(workers, measurer, "--workers") as submit:
        try:
            for block in blocks:
                waiting.append(writer.submit(finish, block, submit(block.texts)))
                while waiting and (len(waiting) > WAITING * workers or waiting[0].done()):
                    waiting.popleft().result()
        except InputError:  # all that came before the fault still comes out
            _wait_for(waiting)
            raise
        _wait_for(waiting)


def _wait_for(futures: Iterable[Future[None]]) -> None:
    for future in futures:
        future.result()


def perplexity_at(
    percent: float, model: LanguageModel, files: Sequence[Path], reading: Reading, by_line: bool
) -> float:
    """That percentile of a text's sequences. With `by_line`, a paragraph's lines count."""
    perplexities = []
    for texts in model.read_texts(files, reading, own_labels=True):
        if by_line and model.mode == Mode.PARAGRAPH:
            texts = [like(text, line) for text in texts for line in text.split("\n")]
        scores = Scorer(model).alone(list(filter(None, texts)))
        perplexities += [scored.totals()["perplexity"] for scored in scores]
    return float(np.percentile(perplexities, percent))


class Pairs(NamedTuple):
    pairs: int
    accuracy: float


def judge_pairs(
    model: LanguageModel, files: Sequence[Path], reading: Reading, fields: str
) -> Pairs:
    """The share of records in which the first field is likelier than the second."""
    names = [name.strip() for name in fields.split(",")]
    if len(names) != 2 or not all(names):
        raise InputError("--pairs takes two fields, as in --pairs sentence_good,sentence_bad.")
    readers = [FieldReader(name, None, lambda note: None) for name in names]
    right = count = 0
    for path in files:
        opened = open_file(path, reading, label=names[1], usual_field=names[0])
        if opened.kind == PLAIN:
            raise InputError(f"--pairs needs records, and {display_name(path)} is plain text.")
        copies = zip(readers, itertools.tee(opened.records), strict=True)
        good, bad = (reader.read(records, display_name(path)) for reader, records in copies)
        records = itertools.zip_longest(good, bad)
        pairs = (
            pair for (_, first), (_, second) in records for pair in zip(first, second, strict=False)
        )
        for some in in_groups(filter(all, pairs), lambda pair: 1, _TEXTS_AT_ONCE):
            scores = Scorer(model).alone([text for pair in some for text in pair if text])
            log_probs = np.array([scored.log_probs.sum() for scored in scores]).reshape(-1, 2)
            differ = [first != second for first, second in some]  # or rounding would decide
            right += int(((log_probs[:, 0] > log_probs[:, 1]) & differ).sum())
            count += len(some)
    try:
        for reader in readers:
            reader.finish()
    except InputError as error:
        raise InputError(str(error).replace("--field", "--pairs")) from error
    if not count:
        raise InputError(f"No record has text in both '{names[0]}' and '{names[1]}'.")
    return Pairs(count, right / count)
