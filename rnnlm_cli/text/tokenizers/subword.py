"""The `bpe` tokenizer: SentencePiece, set up to lose nothing."""

import base64
import io
import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer

from rnnlm_cli.errors import InputError
from rnnlm_cli.text.normalise import is_unspaced
from rnnlm_cli.text.tokenizers.subword_proto import (
    SubwordModel,
    cuts_as_ours,
    put_together,
    taken_apart,
)
from rnnlm_cli.text.tokenizers.tokenizer import (
    MISSING,
    SPECIALS,
    WORD_START,
    Detokenizer,
    Lowercase,
    Tokenizer,
    with_specials,
)

# SentencePiece would read a literal U+2581 as a space. Normalised text never holds U+FEFF, so
# that stands in for it.
STAND_IN = "\ufeff"
# The trainer skips longer lines.
_TRAINING_CHUNK = re.compile(r".{1,1000}(?: |$)|.{1000}")


@dataclass(frozen=True, kw_only=True, eq=False)
class SubwordTokenizer(Tokenizer):
    kind = "bpe"

    model: bytes

    @cached_property
    def _processor(self) -> Any:
        return SentencePieceProcessor(model_proto=self.model)

    @cached_property
    def _line_end(self) -> list[int]:
        """To an outside model without byte tokens, a line end is just whitespace."""
        return [self.tokens.index("<0x0A>")] if "<0x0A>" in self.tokens else []

    @cached_property
    def marks_line_start(self) -> bool:
        return bool(self._processor.encode("a", out_type=str)[0].startswith(WORD_START))

    @cached_property
    def writes_space_in_bytes(self) -> bool:
        return not any(WORD_START in token for token in self.tokens)

    def look_up(self, texts: list[str]) -> list[list[int]]:
        # Line by line, so that a word is the same tokens wherever the line happened to wrap.
        lines = "\n".join(texts).replace(WORD_START, STAND_IN).split("\n")
        rows = self._encode_lines(lines)
        if len(lines) != len(texts):
            encoded_lines = iter(rows)
            rows = []
            for text in texts:
                rows.append(next(encoded_lines))
                for _ in range(text.count("\n")):
                    rows[-1] += self._line_end + next(encoded_lines)
        for row in rows:
            if self.unk in row:
                row[:] = [MISSING if token == self.unk else token for token in row]
        return rows

    def _encode_lines(self, lines: list[str]) -> list[list[int]]:
        if len(lines) < 100:  # given a list, SentencePiece starts threads, however short it is
            return [self._processor.encode(line) for line in lines]
        return self._processor.encode(lines, num_threads=2)

    def split(self, text: str) -> list[str]:
        ids = self.look_up([text])[0]
        if MISSING in ids:  # only a model without byte tokens, whose pieces show what it lacks
            pieces = []
            for number, line in enumerate(text.replace(WORD_START, STAND_IN).split("\n")):
                if number and self._line_end:
                    pieces.append("\n")
                pieces += self._processor.encode(line, out_type=str)
            return [p.replace(WORD_START, " ").replace(STAND_IN, WORD_START) for p in pieces]
        detokenizer = Detokenizer(self, at_line_start=False)
        return [detokenizer.push(token) for token in ids]

    def spelling(self, token: int) -> bytes:
        piece = self.tokens[token]
        if token < len(self._processor) and self._processor.is_byte(token):
            return bytes([int(piece[1:-1], 16)])  # such as <0x0A>
        return piece.replace(WORD_START, " ").encode()

    def spelling_log_prob(self, piece: str) -> float:
        # SentencePiece makes one <unk> of a run of characters. After each, it ends or it goes on.
        return super().spelling_log_prob(piece) + len(piece) * math.log(0.5)

    def how_to_cut(self, subword_file: str) -> str:
        return f"Encode each line with SentencePiece and {subword_file}"

    @cached_property
    def subword_model(self) -> bytes:
        return put_together(taken_apart(self.model))

    @property
    def foreign_rules(self) -> str:
        is_as_ours = cuts_as_ours(self.model)
        return "" if is_as_ours else "a SentencePiece model with other settings than rnnlm's"

    def as_dict(self) -> dict[str, Any]:
        return super().as_dict() | {"model": base64.b64encode(self.subword_model).decode()}

    def as_brief_dict(self) -> dict[str, Any]:
        """The SentencePiece model repeats the tokens, so only the rest of it is kept."""
        parts = taken_apart(self.model)
        score_bits = np.frombuffer(b"".join(parts.scores), "<i4")
        subwords = {
            # The scores of bpe are 0, −1, −2..., so these repeat and compress well.
            "score_bit_steps": np.diff(score_bits.astype(np.int64), prepend=0).tolist(),
            "types": parts.types,
            "settings": base64.b64encode(parts.settings).decode(),
        }
        return super().as_dict() | {"subwords": subwords}


def model_from_brief(subwords: dict[str, Any], tokens: list[str]) -> bytes:
    scores = [bits.tobytes() for bits in np.cumsum(subwords["score_bit_steps"]).astype("<i4")]
    pieces = [token.encode() for token in tokens[: len(scores)]]  # others were added after them
    settings = base64.b64decode(subwords["settings"])
    return put_together(SubwordModel(pieces, scores, subwords["types"], settings))


def from_sentencepiece(model: bytes, lowercase: Lowercase) -> SubwordTokenizer:
    processor = SentencePieceProcessor(model_proto=model)
    ids = {
        "unk": processor.unk_id(),
        "bos": processor.bos_id(),
        "eos": processor.eos_id(),
        "pad": processor.pad_id(),
    }
    declared = {role: id_ for role, id_ in ids.items() if id_ >= 0}  # -1 means that it has none
    tokens = [processor.id_to_piece(token) for token in range(len(processor))]
    fields = with_specials(tokens, declared)
    return SubwordTokenizer(model=model, lowercase=lowercase, **fields)


def learn_subwords(lines: list[str], vocab_size: int, lowercase: Lowercase) -> SubwordTokenizer:
    text = "\n".join(lines).replace(WORD_START, STAND_IN)
    model = io.BytesIO()
    try:
        SentencePieceTrainer.train(
            sentence_iterator=(chunk.rstrip(" ") for chunk in _TRAINING_CHUNK.findall(text)),
            model_writer=model,
            model_type="bpe",
            vocab_size=vocab_size,
            hard_vocab_limit=False,
            byte_fallback=True,
            character_coverage=0.9995,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            add_dummy_prefix=not is_unspaced(text[:100_000]),
            unk_piece=SPECIALS[0],
            bos_piece=SPECIALS[1],
            eos_piece=SPECIALS[2],
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError as error:
        needed = re.search(r"\d+ vs (\d+)", str(error))
        if needed:
            raise InputError(
                f"--vocab-size {vocab_size} is too small for bpe: the bytes and this text's "
                f"characters alone take {needed[1]}. Raise it, or use --tokenizer char."
            ) from error
        raise InputError(
            "bpe found nothing to learn in this text. Use --tokenizer char."
        ) from error
    return from_sentencepiece(model.getvalue(), lowercase)
