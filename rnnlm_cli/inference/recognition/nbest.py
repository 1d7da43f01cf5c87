"""N-best lists in four shapes, and reference transcripts. docs/rescoring.md shows each."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from rnnlm_cli.config import Reading, Rescoring
from rnnlm_cli.errors import InputError
from rnnlm_cli.text.normalise import normalise, normalised_lines
from rnnlm_cli.text.readers import decoded_blocks, display_name, expand

_KALDI_WORDS = ("words_text", "words", "text")
_SCORE_HEADING = re.compile("score|prob|log|like|conf", re.IGNORECASE)


class Hypothesis(NamedTuple):
    utterance: str
    key: str  # its name in a file of costs
    score: float  # higher is better
    text: str


class NBest(NamedTuple):
    hypotheses: list[Hypothesis]  # in input order
    references: dict[str, str]  # those that the list itself holds


def read_nbest(path: Path, reading: Reading, weights: Rescoring) -> NBest:
    if not path.is_dir():
        lines = list(_lines(expand([path])[0], reading))
        is_json = bool(lines) and lines[0][1].lstrip().startswith("{")
        nbest = _from_json(path, lines) if is_json else NBest(_from_table(lines), {})
    elif ranks := list(path.rglob("*best_recog")):
        nbest = NBest(_from_espnet(ranks, reading), {})
    else:
        nbest = NBest(_from_kaldi(path, reading, weights), {})
    if not nbest.hypotheses:
        raise InputError(f"{display_name(path)} holds no hypotheses.")
    return nbest


def read_archive(path: Path, reading: Reading) -> dict[str, tuple[str, str]]:
    """Kaldi's `key value` lines, as key: (place in the file, value)."""
    entries: dict[str, tuple[str, str]] = {}
    for place, line in _lines(expand([path])[0], reading):
        key, *value = line.split()
        if key in entries:
            raise InputError(f"{place}: the id {key} is also at {entries[key][0]}.")
        entries[key] = (place, " ".join(value))
    return entries


def _lines(path: Path, reading: Reading) -> Iterator[tuple[str, str]]:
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
                continue
            raise InputError(f"{place}: expected utterance, tab, score (a number), tab, text.")
        utterance, text = cells[0].strip(), " ".join("".join(cells[2:]).split())
        ranks[utterance] = ranks.get(utterance, 0) + 1
        key = f"{utterance}-{ranks[utterance]}"
        hypotheses.append(Hypothesis(utterance, key, _score(place, cells[1]), text))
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


def _from_kaldi(folder: Path, reading: Reading, weights: Rescoring) -> list[Hypothesis]:
    words = next((folder / name for name in _KALDI_WORDS if (folder / name).exists()), None)
    if words is None or not (folder / "ac_cost").exists():
        raise InputError(
            f"{folder} has neither ESPnet's 1best_recog folders nor Kaldi's archives "
            "words_text, ac_cost and lm_cost."
        )
    entries = list(_joined(words, [folder / "ac_cost", folder / "lm_cost"], reading))
    if "".join(text for _, text, _ in entries).replace(" ", "").isdecimal():
        raise InputError(f"{words} holds word ids. Turn them into words with Kaldi's int2sym.pl.")
    return [
        Hypothesis(
            key.rsplit("-", 1)[0],
            key,
            -(weights.acoustic_scale * acoustic + weights.old_lm_weight * old),
            text,
        )
        for key, text, (acoustic, old) in entries
    ]


def _joined(
    words: Path, numbers: list[Path], reading: Reading
) -> Iterator[tuple[str, str, list[float]]]:
    texts = read_archive(words, reading)
    archives = [read_archive(path, reading) for path in numbers]
    for path, archive in zip(numbers, archives, strict=True):
        if odd := sorted(texts.keys() ^ archive.keys()):
            raise InputError(f"These ids are in only one of {words} and {path}: {some_of(odd)}.")
    for key, (_, text) in texts.items():
        yield key, text, [_score(*archive[key]) for archive in archives]


def some_of(ids: list[str]) -> str:
    return ", ".join(ids[:10]) + (f" and {len(ids) - 10:,} more" if len(ids) > 10 else "")
