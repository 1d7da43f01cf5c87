"""What a finished language-model run reports, and keeps in its run.json."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Summary:
    run: str
    valid_perplexity: float
    valid_tokens: int  # that the perplexity covers
    valid_is_whole: bool  # false where time allowed only a part of the validation text
    tokens_trained: int
    epochs: float
    seconds: float
    parameters: int
    vocab_size: int
    tokenizer: str
    sequence: str
    trigram_perplexity: float | None = None  # on the same validation tokens, where that was cheap
