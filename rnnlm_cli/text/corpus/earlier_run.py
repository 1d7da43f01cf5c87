"""A run that lends its tokenizer to a new one, and perhaps its weights."""

from dataclasses import dataclass, field
from pathlib import Path

from rnnlm_cli.errors import warn
from rnnlm_cli.settings.training import Reading
from rnnlm_cli.text.corpus.seen import NONE, Hashes, share_seen
from rnnlm_cli.text.corpus.split import Split
from rnnlm_cli.text.items import read_items
from rnnlm_cli.text.tokenizers.tokenizer import Tokenizer


@dataclass(frozen=True, kw_only=True)
class EarlierRun:
    path: Path
    tokenizer: Tokenizer
    has_own_tokens: bool  # that did not come from another tool
    fingerprints: dict[str, str]
    split: Split
    held_out: dict[str, Path]
    seen: Hashes  # of all that it and its own parents were trained on
    lends_weights: bool = False
    originals: Hashes = field(default_factory=lambda: NONE)  # given only with the weights
    lacks_originals: bool = False  # some of those are lost

    @property
    def can_grow(self) -> bool:
        """Subwords spell any text already, and new ones would change how old text is cut."""
        whole_tokens = self.tokenizer.kind in ("word", "char")
        return self.lends_weights and self.has_own_tokens and whole_tokens

    def warn_if_it_has_seen(self, held_out: list[Path], own: Hashes) -> None:
        """`own` are the hashes of the new run's training text."""
        share = share_seen(held_out, own, self.seen)
        if share:
            warn(
                f"{self.path} has seen {share:.0%} of this run's held-out text in training, so "
                "figures on it that involve that run will look too good. "
                "Give new text to --valid and --test."
            )

    def warn_if_validated_otherwise(self, valid: Path, named_by_user: bool) -> None:
        if "valid" not in self.held_out or _words(self.held_out["valid"]) == _words(valid):
            return
        if named_by_user:
            warn(
                f"The validation text is not that of {self.path}, so do not compare their figures."
            )
        else:
            warn(
                f"The split of {self.path} could not be repeated, so it may have been trained on "
                "this run's held-out text. Give new text to --valid and --test."
            )


def _words(path: Path) -> list[str]:
    return [w for block in read_items([path], Reading()) for w in " ".join(block.texts).split()]
