"""The texts of the benchmarks, each as a training part and a validation part."""

import gzip
import random
from pathlib import Path

# Their last tenth is held out. The lists among them are shuffled first.
_WHOLE_TEXTS = {
    "shakespeare": "books/tinyshakespeare.txt",
    "kingdoms": "zh/three_kingdoms.utf8.txt",
    "botchan": "books/botchan.ja.utf8.txt",
    "alice": "books/alice.pg11.txt",
    "calls": "ctc/lm_train.earnings.txt",
    "speech": "asr/lm_train.libritts.txt",
    "log": "logs/BGL_2k.log",
}
_OWN_FILES = {"source": "rnnlm_cli/**/*.py", "tests": "tests/**/*.py", "manual": "docs/*.md"}
_LISTS = {
    "names": "names/names.txt",
    "molecules": "molecules/chembl_50k.smi.gz",
    "poems": "zh/tang_poems.txt",
}
_SPLIT_ALREADY = {"ptb": "train.txt", "novels": "train.txt.gz"}
# Texts that are read in another way than `train` would choose: the corpus, and the settings.
READINGS = {
    "ptb": ("ptb", {"sequence": "stream"}),
    "letters": ("shakespeare", {"sequence": "stream", "tokenizer": "char"}),
    "words": ("novels", {"sequence": "stream", "tokenizer": "word"}),
}


def split_corpus(
    name: str, corpora: Path, folder: Path, held_out: float = 0.1
) -> tuple[Path, Path]:
    """Parts that do not exist yet are written to `folder`."""
    if name in _SPLIT_ALREADY:
        return corpora / name / _SPLIT_ALREADY[name], corpora / name / "valid.txt"
    if name in _OWN_FILES:
        files = sorted(Path(__file__).parents[1].glob(_OWN_FILES[name]))
        data = b"".join(file.read_bytes() for file in files)
    else:
        source = corpora / (_WHOLE_TEXTS | _LISTS)[name]
        data = source.read_bytes()
        data = gzip.decompress(data) if source.suffix == ".gz" else data
    lines = data.splitlines(keepends=True)
    if name in _LISTS:
        lines = [line.rstrip() + b"\n" for line in lines]
        random.Random(0).shuffle(lines)
    cut = int(len(lines) * (1 - held_out))
    training, valid = folder / f"{name}.train.txt", folder / f"{name}.valid.txt"
    training.write_bytes(b"".join(lines[:cut]))
    valid.write_bytes(b"".join(lines[cut:]))
    return training, valid
