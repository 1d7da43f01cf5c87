"""N-best lists in four formats, and reference transcripts. docs/rescoring.md shows each."""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rnnlm_cli.errors import InputError, some_of, warn
from rnnlm_cli.settings.inference import Rescoring
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.normalise import normalise
from rnnlm_cli.text.readers import bare_suffix, display_name, read_lines
from rnnlm_cli.text.records.tables import FOOTER, read_table, restored

_KALDI_WORDS = ("words_text", "words", "text")
_KALDI_ACOUSTIC_COSTS = ("acwt", "ac_cost")
_KALDI_LM_COSTS = ("lmwt.withlm", "lm_cost")
_FILE_NAMES = (*_KALDI_WORDS, *_KALDI_ACOUSTIC_COSTS, *_KALDI_LM_COSTS, "score")
_TABLE_COLUMNS = "utterance, one score, text"
_SCORE_HEADING = re.compile("score|prob|log|like|conf", re.IGNORECASE)
_TEXT_HEADING = re.compile("text|words|hyp(othesis)?|transcript(ion)?|sentence", re.IGNORECASE)
_TOTAL_ID = re.compile(rf"(.* )?({FOOTER}):?|", re.IGNORECASE)  # or none at all
_MOST_HEADING_LINES = 5
# A quoted cell, or a header of the names that `decode` writes.
_SPREADSHEET_LINE = re.compile(r'"[^"]*"[,;\t]|((id|score|text)[,;\t])+(id|score|text)$')
_HEADERS = (["id", "text"], ["id", "score", "text"])
_TRANSCRIPTS_HEADER = "id\ttext"


class Hypothesis(NamedTuple):
    utterance: str
    key: str  # its name in a file of costs
    score: float  # higher is better; 0 in a list that has only words
    text: str


class NBest(NamedTuple):
    hypotheses: list[Hypothesis]  # in input order
    references: dict[str, str]  # those that the list itself holds
    has_kaldi_costs: bool = False


class _Line(NamedTuple):
    place: str  # the file and the line's number, for messages
    text: str


def read_nbest(path: Path, reading: Reading, weights: Rescoring, words_only: bool) -> NBest:
    """With `words_only`, a list may lack scores, as the one that Kaldi gives a language model."""
    if path.is_dir():
        nbest = _from_folder(path, reading, weights, words_only)
    else:
        nbest = _from_file(path, _lines(path, reading), words_only)
    if not nbest.hypotheses:
        raise InputError(f"{display_name(path)} holds no hypotheses.")
    return nbest


def files_of_folder(path: Path) -> list[Path]:
    """Every file that `read_nbest` may read in a folder. Its subfolders may be links."""
    folders = [path, *path.glob("archives.*/"), *path.rglob("*best_recog")]
    return [folder / name for folder in folders for name in _FILE_NAMES]


def read_references(path: Path, reading: Reading) -> dict[str, str]:
    lines = _with_tabs(path, _lines(path, reading))
    lines = [line for line in lines if line.text.lower() != _TRANSCRIPTS_HEADER]
    if not lines:
        raise InputError(f"{path} is empty. References are lines of `id words`.")
    for line in lines:
        has_columns = re.match(r"\S+\t(.*)", line.text)
        if has_columns:
            _require_only_words(line.place, has_columns[1].split("\t"), 2, "id, words")
    return {key: value.text for key, value in _archive(lines).items()}


def _from_file(path: Path, lines: list[_Line], words_only: bool) -> NBest:
    if lines and lines[0].text.lstrip().startswith("{"):
        return _from_json(path, lines)
    lines = _with_tabs(path, lines)
    if not lines:
        return NBest([], {})
    if lines[0].text.lower() == _TRANSCRIPTS_HEADER:  # one hypothesis each, no score
        texts = _archive(lines[1:]).items()
        hypotheses = [Hypothesis(id_, f"{id_}-1", 0.0, line.text) for id_, line in texts]
        return NBest(_without_totals(hypotheses), {})
    if path.name != "words_text" and not _looks_like_kaldi_words(lines):
        return NBest(_without_totals(_from_table(lines)), {})
    if not words_only:
        raise InputError(
            f"{display_name(path)} is a Kaldi archive of words, with no scores to choose by. "
            "Name the folder that also has its costs. Or, to write each hypothesis's cost, add "
            "--costs and give no --reference."
        )
    return NBest(_kaldi_hypotheses(path, _archive(lines), scores={}), {})


def _from_folder(path: Path, reading: Reading, weights: Rescoring, words_only: bool) -> NBest:
    espnet_folders = list(path.rglob("*best_recog"))
    if espnet_folders:
        return NBest(_from_espnet(espnet_folders, reading), {})
    # By their numbers: archives.9 comes before archives.10.
    folders = sorted(path.glob("archives.*/"), key=lambda folder: (len(folder.name), folder.name))
    if _first_file(path, _KALDI_WORDS) or not folders:
        folders = [path]
    hypotheses = []
    for folder in folders:
        hypotheses += _from_kaldi(folder, reading, weights, words_only)
    return NBest(hypotheses, {}, has_kaldi_costs=True)


def _with_tabs(path: Path, lines: list[_Line]) -> list[_Line]:
    """A spreadsheet's rows as plain cells between tabs. Any other file stays as it is."""
    texts = [line.text for line in lines]
    if bare_suffix(path) != ".csv" and not any(map(_SPREADSHEET_LINE.match, texts[:20])):
        return lines
    plain_lines: list[_Line] = []
    order: list[int] = []  # of the columns, once a header has named them
    for row in read_table(iter(texts), display_name(path))[0]:
        cells = [" ".join(restored(cell).split()) for cell in row.cells]
        names = [cell.lower() for cell in cells]
        if not order and row.line_number <= _MOST_HEADING_LINES and sorted(names) in _HEADERS:
            order = [names.index(name) for name in sorted(names)]
            plain_lines = []  # they were titles
        cells += [""] * (len(order) - len(cells))
        cells[: len(order)] = [cells[column] for column in order]
        plain_lines.append(_Line(lines[row.line_number - 1].place, "\t".join(cells).rstrip()))
    return [line for line in plain_lines if line.text]


def _from_table(lines: list[_Line]) -> list[Hypothesis]:
    hypotheses: list[Hypothesis] = []
    ranks: Counter[str] = Counter()
    separator = "\t" if any("\t" in line.text for line in lines[:20]) else None
    heading_lines = min(_MOST_HEADING_LINES, len(lines) - 1)
    for index, line in enumerate(lines):
        utterance, written_score, text = [*line.text.split(separator, 2), "", ""][:3]
        score = _number(written_score)
        is_header = _SCORE_HEADING.search(written_score) and not _TEXT_HEADING.fullmatch(utterance)
        is_heading = (is_header or utterance == line.text) and index < heading_lines
        if score is None and (hypotheses or not is_heading):
            raise InputError(
                f"{line.place}: expected utterance, score (a finite number) and text, with tabs "
                f"between them or as a .csv file, and found {line.text[:60]!r}."
            )
        _require_only_words(line.place, text.split("\t"), 3, _TABLE_COLUMNS)
        if score is not None:
            utterance = utterance.strip()
            ranks[utterance] += 1
            key = f"{utterance}-{ranks[utterance]}"
            hypotheses.append(Hypothesis(utterance, key, score, " ".join(text.split())))
    if separator is None:
        _require_no_second_score(lines[-1].place, hypotheses)
    return hypotheses


def _without_totals(rows: list[Hypothesis]) -> list[Hypothesis]:
    """A row of totals has no words. Its id is a word such as 'Total', or it sums up the others."""
    wordless = [row for row in rows if not any(map(str.isalpha, row.text))]
    totals = {row for row in wordless if _TOTAL_ID.fullmatch(row.utterance)}
    others = sum(row.score for row in rows[:-1])
    is_sum = len(rows) > 2 and others != 0 and math.isclose(rows[-1].score, others, rel_tol=1e-4)
    if is_sum and rows[-1] in wordless and rows[-1].utterance != rows[-2].utterance:
        totals.add(rows[-1])
    if totals:
        warn(f"Rows of totals are left out: {some_of(sorted(row.utterance for row in totals))}.")
    return [row for row in rows if row not in totals]


def _require_no_second_score(last_place: str, hypotheses: list[Hypothesis]) -> None:
    """With spaces between the columns, only the whole list can show that there is another score."""
    first_words = [hypothesis.text.partition(" ")[0] for hypothesis in hypotheses]
    is_one_spoken_number = len(first_words) == 1 and not re.search("[.-]", first_words[0])
    if all(_number(word) is not None for word in first_words) and not is_one_spoken_number:
        _require_only_words(last_place, [first_words[-1], "words"], 3, _TABLE_COLUMNS)


def _require_only_words(place: str, cells: list[str], first_column: int, columns: str) -> None:
    """`cells` are the last of a line, where only the words should be."""
    cells = [cell for cell in cells if cell.strip()]
    if len(cells) > 1:
        extra = 0 if _number(cells[0]) is not None else 1
        raise InputError(
            f"{place}: column {first_column + extra} ({cells[extra][:40]!r}) is one too many, and "
            f"would be read as words. Keep only these columns: {columns}."
        )


def _from_json(path: Path, lines: list[_Line]) -> NBest:
    nbest = NBest([], {})
    utterance = None
    try:
        for utterance, entries in json.loads("\n".join(line.text for line in lines)).items():
            if "ref" in entries:
                nbest.references[utterance] = " ".join(normalise(entries["ref"]).split())
            names = [name for name in entries if name.startswith("hyp_")]
            for rank, name in sorted((int(name.removeprefix("hyp_")), name) for name in names):
                score = _score(f"{path}, {utterance}", str(entries[name]["score"]))
                text = " ".join(normalise(entries[name]["text"]).split())
                nbest.hypotheses.append(Hypothesis(utterance, f"{utterance}-{rank}", score, text))
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        problem = f"at utterance {utterance}" if utterance else f"({error})"
        raise InputError(
            f"{display_name(path)} is not an n-best list in JSON {problem}. Expected "
            '{"utt": {"hyp_1": {"score": -1.2, "text": "..."}}}.'
        ) from error
    return nbest


def _from_espnet(folders: list[Path], reading: Reading) -> list[Hypothesis]:
    ranked_folders = []
    for folder in folders:
        number = folder.name.removesuffix("best_recog")
        if number.isdecimal():
            ranked_folders.append((int(number), folder))
    hypotheses = []
    for rank, folder in sorted(ranked_folders):
        texts = _archive(_lines(folder / "text", reading))
        scores = _scores_of(texts, folder / "text", folder / "score", reading)
        for key, value in texts.items():
            hypotheses.append(Hypothesis(key, f"{key}-{rank}", scores[key], value.text))
    return hypotheses


def _looks_like_kaldi_words(lines: list[_Line]) -> bool:
    """Whether the lines have keys such as utt-1 and utt-2, each once, and no scores."""
    rows = [line.text.split() for line in lines]
    keys = [row[0] for row in rows]
    if len(set(keys)) < len(keys) or not all(re.fullmatch(r".+-\d+", key) for key in keys):
        return False
    # A table's scores are set off by tabs, or at least are not all whole and positive.
    if any(line.text.count("\t") > 1 for line in lines):
        return False
    all_numbers = all(len(row) > 1 and _number(row[1]) is not None for row in rows)
    return not all_numbers or all(row[1].isdecimal() for row in rows)


def _from_kaldi(
    folder: Path, reading: Reading, weights: Rescoring, words_only: bool
) -> list[Hypothesis]:
    words_file = _first_file(folder, _KALDI_WORDS)
    acoustic_file = _first_file(folder, _KALDI_ACOUSTIC_COSTS)
    lm_file = _first_file(folder, _KALDI_LM_COSTS)
    lacks_costs = not (acoustic_file and lm_file)
    if not words_file or (lacks_costs and not words_only):
        raise InputError(
            f"{folder} has neither ESPnet's 1best_recog folders nor all of Kaldi's archives: "
            "words_text, acwt (or ac_cost) and lmwt.withlm (or lm_cost)."
        )
    texts = _archive(_lines(words_file, reading))
    scores = {}
    if acoustic_file and lm_file:
        acoustic = _scores_of(texts, words_file, acoustic_file, reading)
        lm = _scores_of(texts, words_file, lm_file, reading)
        for key in texts:
            cost = weights.acoustic_scale * acoustic[key] + weights.old_lm_weight * lm[key]
            scores[key] = -cost
    return _kaldi_hypotheses(words_file, texts, scores)


def _kaldi_hypotheses(
    path: Path, texts: dict[str, _Line], scores: dict[str, float]
) -> list[Hypothesis]:
    if "".join(value.text for value in texts.values()).replace(" ", "").isdecimal():
        raise InputError(f"{path} holds word ids. Turn them into words with Kaldi's int2sym.pl.")
    return [
        Hypothesis(key.rsplit("-", 1)[0], key, scores.get(key, 0.0), value.text)
        for key, value in texts.items()
    ]


def _first_file(folder: Path, names: Sequence[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _scores_of(
    texts: dict[str, _Line], texts_path: Path, scores_path: Path, reading: Reading
) -> dict[str, float]:
    """Read an archive that has a number for each of the texts."""
    archive = _archive(_lines(scores_path, reading))
    unmatched = sorted(texts.keys() ^ archive.keys())
    if unmatched:
        raise InputError(
            f"These ids are in only one of {texts_path} and {scores_path}: {some_of(unmatched)}."
        )
    return {key: _score(value.place, value.text) for key, value in archive.items()}


def _archive(lines: list[_Line]) -> dict[str, _Line]:
    """Kaldi's `key value` lines: for each key, the rest of its line."""
    values: dict[str, _Line] = {}
    for line in lines:
        key, *words = line.text.split()
        if key in values:
            raise InputError(f"{line.place}: the id {key} is also at {values[key].place}.")
        values[key] = _Line(line.place, " ".join(words))
    return values


def _lines(path: Path, reading: Reading) -> list[_Line]:
    """All but the blank ones."""
    name, numbered = display_name(path), enumerate(read_lines(path, reading), 1)
    return [_Line(f"{name}, line {number}", text) for number, text in numbered if text]


def _score(place: str, text: str) -> float:
    score = _number(text)
    if score is None:
        raise InputError(f"{place}: the score {text[:40]!r} is not a finite number.")
    return score


def _number(text: str) -> float | None:
    """A finite one. Also ESPnet's tensor(-10.48), a decimal comma and a true minus sign."""
    tensor = re.fullmatch(r"tensor\(([^,)]+).*\)", text.strip())
    if tensor:
        text = tensor[1]
    try:
        value = float(text.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    return value if math.isfinite(value) else None
