"""N-best lists in four shapes, and reference transcripts. docs/rescoring.md shows each."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rnnlm_cli.errors import InputError, some_of
from rnnlm_cli.settings.inference import Rescoring
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.normalise import normalise, normalised_lines
from rnnlm_cli.text.readers import decoded_blocks, display_name, expand

_KALDI_WORDS = ("words_text", "words", "text")
_KALDI_COSTS = [("acwt", "ac_cost"), ("lmwt.withlm", "lm_cost")]
FILE_NAMES = {*_KALDI_WORDS, *_KALDI_COSTS[0], *_KALDI_COSTS[1], "score"}  # read in a folder
_LAYOUT = "utterance, one score, text"
_SCORE_HEADING = re.compile("score|prob|log|like|conf", re.IGNORECASE)


class Hypothesis(NamedTuple):
    utterance: str
    key: str  # its name in a file of costs
    score: float  # higher is better; 0 in a list that has only words
    text: str


class NBest(NamedTuple):
    hypotheses: list[Hypothesis]  # in input order
    references: dict[str, str]  # those that the list itself holds
    has_kaldi_costs: bool = False


def read_nbest(path: Path, reading: Reading, weights: Rescoring, words_only: bool) -> NBest:
    """With `words_only`, a list may lack scores, as the one that Kaldi gives a language model."""
    if not path.is_dir():
        nbest = _from_file(path, list(_lines(path, reading)), words_only)
    elif ranks := list(path.rglob("*best_recog")):
        nbest = NBest(_from_espnet(ranks, reading), {})
    else:
        folders = sorted(path.glob("archives.*/"), key=lambda f: (len(f.name), f.name))
        if _first_file(path, _KALDI_WORDS) or not folders:
            folders = [path]
        found = [h for f in folders for h in _from_kaldi(f, reading, weights, words_only)]
        nbest = NBest(found, {}, has_kaldi_costs=True)
    if not nbest.hypotheses:
        raise InputError(f"{display_name(path)} holds no hypotheses.")
    return nbest


def _from_file(path: Path, lines: list[tuple[str, str]], words_only: bool) -> NBest:
    if lines and lines[0][1].lstrip().startswith("{"):
        return _from_json(path, lines)
    keys = [line.split()[0] for _, line in lines]
    ranked = len(set(keys)) == len(keys) and all(re.fullmatch(r".+-\d+", key) for key in keys)
    # A table's scores are set off by tabs, or at least are not all whole and positive.
    seconds = ["".join(line.split()[1:2]) for _, line in lines]
    scored = any(line.count("\t") > 1 for _, line in lines) or (
        all(_number(cell) is not None for cell in seconds) and not "".join(seconds).isdecimal()
    )
    if not lines or not (path.name == "words_text" or (ranked and not scored)):
        return NBest(_from_table(lines), {})
    if not words_only:
        raise InputError(
            f"{display_name(path)} is a Kaldi archive of words, with no scores to choose by. "
            "Name its folder, or add --costs to write each hypothesis's cost."
        )
    texts = {key: text for key, (_, text) in _archive(lines).items()}
    return NBest(_kaldi_hypotheses(path, texts, dict.fromkeys(texts, 0.0)), {})


def read_references(path: Path, reading: Reading) -> dict[str, str]:
    lines = list(_lines(path, reading))
    if not lines:
        raise InputError(f"{path} is empty. References are lines of `id words`.")
    for place, line in lines:
        if re.match(r"\S+\t", line):  # a tab after the id: the file has columns
            _require_one_cell(place, line.split(None, 1)[1:], 2, "id, words")
    return {key: text for key, (_, text) in _archive(lines).items()}


def _require_one_cell(place: str, rest: list[str], column: int, layout: str) -> None:
    cells = [cell for cell in "".join(rest).split("\t") if cell.strip()]
    if len(cells) > 1:
        odd = 0 if _number(cells[0]) is not None else 1
        raise InputError(
            f"{place}: column {column + odd} ({cells[odd][:40]!r}) is one too many, and would be "
            f"read as words. Keep only these columns: {layout}."
        )


def _archive(lines: Iterable[tuple[str, str]]) -> dict[str, tuple[str, str]]:
    """Kaldi's `key value` lines, as key: (place in the file, value)."""
    entries: dict[str, tuple[str, str]] = {}
    for place, line in lines:
        key, *value = line.split()
        if key in entries:
            raise InputError(f"{place}: the id {key} is also at {entries[key][0]}.")
        entries[key] = (place, " ".join(value))
    return entries


def _lines(path: Path, reading: Reading) -> Iterator[tuple[str, str]]:
    path = expand([path])[0]
    lines = (
        line for block in decoded_blocks(path, reading) for line in normalised_lines(block)[:-1]
    )
    name = display_name(path)
    return ((f"{name}, line {number}", line) for number, line in enumerate(lines, 1) if line)


def _number(text: str) -> float | None:
    """Also ESPnet's tensor(-10.48), and a decimal comma."""
    match = re.fullmatch(r"tensor\(([^,)]+).*\)|(.+)", text.strip())
    try:
        value = float((match[1] or match[2]).replace(",", ".").replace("−", "-")) if match else None
    except ValueError:
        return None
    return value if value is not None and math.isfinite(value) else None


def _score(place: str, text: str) -> float:
    if (score := _number(text)) is None:
        raise InputError(f"{place}: the score {text[:40]!r} is not a finite number.")
    return score


def _from_table(lines: list[tuple[str, str]]) -> list[Hypothesis]:
    hypotheses: list[Hypothesis] = []
    ranks: dict[str, int] = {}
    tabbed = any("\t" in line for _, line in lines[:20])
    for row, (place, line) in enumerate(lines):
        cells = line.split("\t" if tabbed else None, 2)
        if all(re.fullmatch('".*"', cell) for cell in cells):
            cells = [cell[1:-1].replace('""', '"') for cell in cells]
        if len(cells) < 2 or _number(cells[1]) is None:
            is_heading = len(cells) < 2 or _SCORE_HEADING.search(cells[1])
            if is_heading and not hypotheses and row < min(5, len(lines) - 1):
                _require_one_cell(place, cells[2:], 3, _LAYOUT)
                continue
            raise InputError(
                f"{place}: expected utterance, tab, score (a finite number), tab, text, and found "
                f"{line[:60]!r}."
            )
        _require_one_cell(place, cells[2:], 3, _LAYOUT)
        utterance, text = cells[0].strip(), " ".join("".join(cells[2:]).split())
        ranks[utterance] = ranks.get(utterance, 0) + 1
        key = f"{utterance}-{ranks[utterance]}"
        hypotheses.append(Hypothesis(utterance, key, _score(place, cells[1]), text))
    # With spaces between the columns, only the whole list can show that there is another score.
    firsts = [h.text.partition(" ")[0] for h in hypotheses]
    all_numbers = not tabbed and all(_number(first) is not None for first in firsts)
    if all_numbers and (len(firsts) > 1 or re.search("[.-]", "".join(firsts))):
        _require_one_cell(lines[-1][0], [f"{firsts[-1]}\twords"], 3, _LAYOUT)
    return hypotheses


def _from_json(path: Path, lines: list[tuple[str, str]]) -> NBest:
    nbest, utterance = NBest([], {}), None
    try:
        for utterance, entries in json.loads("\n".join(line for _, line in lines)).items():
            if "ref" in entries:
                nbest.references[utterance] = " ".join(normalise(entries["ref"]).split())
            for rank, name in sorted((int(n[4:]), n) for n in entries if n.startswith("hyp_")):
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
    ranked = [(int(m[1]), f) for f in folders if (m := re.fullmatch(r"(\d+)best_recog", f.name))]
    return [
        Hypothesis(utterance, f"{utterance}-{rank}", score, text)
        for rank, folder in sorted(ranked)
        for utterance, text, (score,) in _joined(folder / "text", [folder / "score"], reading)
    ]


def _first_file(folder: Path, names: Sequence[str]) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)


def _from_kaldi(
    folder: Path, reading: Reading, weights: Rescoring, words_only: bool
) -> list[Hypothesis]:
    words = _first_file(folder, _KALDI_WORDS)
    costs = [file for names in _KALDI_COSTS if (file := _first_file(folder, names))]
    if not words or (len(costs) < 2 and not words_only):
        raise InputError(
            f"{folder} has neither ESPnet's 1best_recog folders nor all of Kaldi's archives: "
            "words_text, acwt (or ac_cost) and lmwt.withlm (or lm_cost)."
        )
    entries = list(_joined(words, costs if len(costs) == 2 else [], reading))
    scores = {
        key: -(weights.acoustic_scale * c[0] + weights.old_lm_weight * c[1]) if c else 0.0
        for key, _, c in entries
    }
    return _kaldi_hypotheses(words, {key: text for key, text, _ in entries}, scores)


def _kaldi_hypotheses(
    path: Path, texts: dict[str, str], scores: dict[str, float]
) -> list[Hypothesis]:
    if "".join(texts.values()).replace(" ", "").isdecimal():
        raise InputError(f"{path} holds word ids. Turn them into words with Kaldi's int2sym.pl.")
    return [
        Hypothesis(key.rsplit("-", 1)[0], key, scores[key], text) for key, text in texts.items()
    ]


def _joined(
    words: Path, numbers: list[Path], reading: Reading
) -> Iterator[tuple[str, str, list[float]]]:
    texts = _archive(_lines(words, reading))
    archives = [_archive(_lines(path, reading)) for path in numbers]
    for path, archive in zip(numbers, archives, strict=True):
        if odd := sorted(texts.keys() ^ archive.keys()):
            raise InputError(f"These ids are in only one of {words} and {path}: {some_of(odd)}.")
    for key, (_, text) in texts.items():
        yield key, text, [_score(*archive[key]) for archive in archives]
