"""Files that are not text, known by their first bytes: what each is, and what to do with it."""

import re

SENTENCEPIECE = rb"\n.\n[\x01-\x40].{1,64}\x15.{4}\x18[\x01-\x06]\n"
_KINDS = {
    rb"%PDF-": "a PDF. Extract its text first, for example with pdftotext",
    rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP": "an image, not text",
    rb"PK\x03\x04": "a zip archive, an office document or a PyTorch checkpoint, not plain text",
    rb"\x1f\x8b\x08|BZh\d1AY&SY|\xfd7zXZ": "compressed. End its name in .gz, .bz2 or .xz",
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Unpack it with `zstd -d`",
    rb"PAR1\x15": "a Parquet file, which is read only as a corpus, and not packed or from a pipe",
    rb"\x93NUMPY": "a numpy array, not text",
    rb"mmap lm http://": "a KenLM binary model. Give the ARPA file that it was made from",
    rb"SRILM_BINARY_NGRAM": "an SRILM binary model. `ngram -lm FILE -write-lm OUT` makes it ARPA",
    rb"\s*[iq]ARPA\s.{0,200}\\data\\|Q?blmt[I ]": "in one of IRSTLM's own formats, "
    "which are not ARPA. `compile-lm --text=yes FILE OUT` converts it",
    rb"\xd6\xfd\xb2\x7e": "an OpenFst graph. Give the ARPA file that it was made from",
    rb"[!-~]{1,200} \0B": "a binary Kaldi archive. Write it as text, with ark,t:",
    rb'.{4}\0{4}\{".{0,60}rnnlm model': "a model of rnnlm. Only --model reads it, if uncompressed",
    rb'.{4}\0{4}\{"': "a safetensors file. For a model of rnnlm, give the folder that it is in",
    rb"\x08[\x03-\x0f][\x12\x3a]": "an ONNX graph. Give the run that it was exported from",
    SENTENCEPIECE: "a SentencePiece model, which only --tokenizer can read",
}


def foreign_kind(first_bytes: bytes) -> str | None:
    """The end of a sentence that begins 'This file is', or None if the file may be text."""
    for pattern, kind in _KINDS.items():
        if re.match(pattern, first_bytes, re.DOTALL):
            return kind
    return None
