"""Which hypotheses stay in a beam."""

import operator
from typing import Any

from rnnlm_cli.recognition.tree.prefixes import Prefix

SCORE = operator.itemgetter(0)
# These are plain tuples, because a search makes very many, and named ones are slower to make.
Key = tuple[Prefix, int]  # a text and its last label
# A score, its key, and what else the search keeps. The best comes first.
Ranked = list[tuple[float, Key, Any]]


def pruned(ranked: Ranked, beam: int, floor: float, spare_nats: float) -> Ranked:
    """At most `beam` hypotheses, and none with a score under `floor`.

    Of texts that differ only far back, the best will mostly stay ahead, and the rest would fill the
    beam. So they stay only if there is room, and if they are within `spare_nats` of that best one.
    """
    kept: Ranked = []
    spare: Ranked = []
    best_by_ending: dict[tuple[str, int], float] = {}
    for entry in ranked:
        score, (prefix, label), _ = entry
        if score < floor or len(kept) == beam:
            break
        best_alike = best_by_ending.setdefault((prefix.recent, label), score)
        if score == best_alike:
            kept.append(entry)
        elif score >= best_alike - spare_nats:
            spare.append(entry)
    return sorted(kept + spare[: beam - len(kept)], key=SCORE, reverse=True)
