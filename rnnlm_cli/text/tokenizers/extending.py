"""More tokens for a tokenizer that exists. The old ones keep their ids."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable

from rnnlm_cli.errors import warn
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.text.labels import listed
from rnnlm_cli.text.tokenizers.tokenizer import MISSING, Tokenizer, all_prepared
from rnnlm_cli.text.tokenizers.vocabulary import count_tokens


def with_new_tokens(tokenizer: Tokenizer, blocks: Iterable[list[str]], plan: Plan) -> Tokenizer:
    """The words or characters of a text that it lacks, the commonest first."""
    kind = tokenizer.kind
    counts = count_tokens(
        (all_prepared(block, kind, tokenizer.lowercase) for block in blocks), kind
    )
    least = plan.choose("min_count", 2 if kind == "word" else 1, "rarer new tokens stay <unk>")
    frequent = [token for token, count in counts.most_common() if count >= least]
    found = zip(frequent, tokenizer.look_up(frequent), strict=True)
    new = [token for token, ids in found if ids == [MISSING]]
    room = max(0, plan.get("vocab_size") - len(tokenizer))
    return dataclasses.replace(tokenizer, tokens=[*tokenizer.tokens, *new[:room]])


def with_labels(tokenizer: Tokenizer, field: str, counts: dict[str, int]) -> Tokenizer:
    """A token for each new label. With no `field`, the tokens of old labels are left unused."""
    if not field:
        return dataclasses.replace(tokenizer, labels={}, label_field="")
    tokens, labels = list(tokenizer.tokens), {}
    ids = {tokens[id_]: id_ for id_ in tokenizer.padding}
    for label in sorted({*tokenizer.labels, *counts}):
        if (name := f"<label {label}>") not in ids:
            ids[name] = len(tokens)
            tokens.append(name)
        labels[label] = [ids[name], counts.get(label, 0)]
    if unseen := [label for label in counts if not counts[label] and label not in tokenizer.labels]:
        warn(f"These labels are only in held-out text, so they are not learnt: {listed(unseen)}.")
    spellings = defaultdict(list)
    for label in labels:
        spellings[label.casefold()].append(label)
    if twins := [label for alike in spellings.values() if len(alike) > 1 for label in alike]:
        warn(f"These labels differ only in letter case, and are learnt apart: {listed(twins)}.")
    # Like padding, a label is never predicted. Nor is <bos>, which no text now begins with.
    padding = sorted(ids.values())
    return dataclasses.replace(
        tokenizer, tokens=tokens, padding=padding, labels=labels, label_field=field
    )
