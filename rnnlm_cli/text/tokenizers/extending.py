"""More tokens for a tokenizer that exists. The old ones keep their ids."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable

from rnnlm_cli.errors import warn
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.text.labels import listed
from rnnlm_cli.text.letter_case import folded
from rnnlm_cli.text.tokenizers.tokenizer import MISSING, Tokenizer
from rnnlm_cli.text.tokenizers.vocabulary import count_tokens


def with_new_tokens(
    tokenizer: Tokenizer, blocks: Iterable[list[str]], settings: Settings
) -> Tokenizer:
    """Add the words or characters of a text that the tokenizer lacks, the commonest first."""
    counts = count_tokens(blocks, tokenizer.kind, tokenizer.lowercase)
    frequent = [token for token, count in counts.most_common() if count >= settings.min_count]
    looked_up = zip(frequent, tokenizer.look_up(frequent), strict=True)
    new = [token for token, ids in looked_up if ids == [MISSING]]
    room = max(0, settings.vocab_size - len(tokenizer))
    return dataclasses.replace(tokenizer, tokens=[*tokenizer.tokens, *new[:room]])


def with_labels(tokenizer: Tokenizer, field: str, counts: dict[str, int]) -> Tokenizer:
    """A token for each new label. With no `field`, the tokens of old labels are left unused."""
    if not field:
        return dataclasses.replace(tokenizer, labels={}, label_field="")
    tokens = list(tokenizer.tokens)
    # A label's token is never predicted, so it is listed with the padding.
    padding_ids = {tokens[id_]: id_ for id_ in tokenizer.padding}
    labels = {}
    for label in sorted({*tokenizer.labels, *counts}):
        token = f"<label {label}>"
        if token not in padding_ids:
            padding_ids[token] = len(tokens)
            tokens.append(token)
        labels[label] = [padding_ids[token], counts.get(label, 0)]
    unseen = [label for label in counts if not counts[label] and label not in tokenizer.labels]
    if unseen:
        warn(f"These labels are only in held-out text, so they are not learnt: {listed(unseen)}.")
    _warn_of_case_twins(labels)
    padding = sorted(padding_ids.values())
    return dataclasses.replace(
        tokenizer, tokens=tokens, padding=padding, labels=labels, label_field=field
    )


def _warn_of_case_twins(labels: Iterable[str]) -> None:
    groups = defaultdict(list)
    for label in labels:
        groups[folded(label)].append(label)
    twins = [label for group in groups.values() if len(group) > 1 for label in group]
    if twins:
        warn(f"These labels differ only in letter case, and are learnt apart: {listed(twins)}.")
