"""JSON Lines, CTM and SRT."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import srt as srt_reader
from rich.cells import cell_len

from rnnlm_cli.commands.decode import srt_cues
from tests.recognition.clips import CLIPS
from tests.recognition.test_stream import WORDS

TIMED = ["--frame-seconds", 0.02]


def test_json_lines_are_the_transcripts_of_json(decode):
    report = decode("clips.npz", "--out", "a.JSONL", "--nbest", 2, "--json").json
    assert list(map(json.loads, Path("a.JSONL").read_text().splitlines())) == report["transcripts"]
    one, _, none = report["transcripts"]
    assert one["nbest"][0]["text"] == one["text"] and none["words"] == []
    assert list(one["words"][1]) == ["word", "start_frame", "end_frame", "confidence"]
    word = decode("clips.npz", "--json", *TIMED).json["transcripts"][0]["words"][1]
    assert word.items() >= {"start_frame": 8, "end_frame": 17, "start": 0.16, "end": 0.34}.items()


def test_ctm_is_sorted_by_recording(decode):
    np.savez("backwards.npz", **dict(reversed(CLIPS.items())))
    decode("backwards.npz", "--out", "a.ctm", *TIMED)
    rows = [line.split() for line in Path("a.ctm").read_text().splitlines()]
    assert [" ".join(row[:5]) for row in rows] == [
        "one 1 0.000 0.100 THE",
        "one 1 0.160 0.180 FERRY",
        "two 1 0.000 0.100 THE",
        "two 1 0.160 0.100 SEA",
    ]
    assert all(0 <= float(row[5]) <= 1 for row in rows)


def test_srt_of_one_clip(decode):
    np.save("one.npy", CLIPS["one"])
    decode("one.npy", "--out", "a.srt", *TIMED)
    assert Path("a.srt").read_text() == "1\n00:00:00,000 --> 00:00:01,000\nTHE FERRY\n\n"


@pytest.mark.parametrize(
    "flags, cause",
    [
        ("--out a.ctm", "needs --frame-seconds"),
        ("--out a.srt --frame-seconds 0.02", "3 clips"),
        ("--out a.ctm --frame-seconds 0.02 --nbest 2", "Leave out --nbest"),
        ("--out a.ctm --frame-seconds 20", "in seconds"),
        ("--out a.ctm --frame-seconds 0", "needs --frame-seconds"),
        ("--out a.vtt", ".srt"),
    ],
)
def test_refusals(decode, flags, cause):
    assert cause in decode("clips.npz", *flags.split(), status=2).err
    assert not list(Path().glob("*a.*"))


def test_times_that_would_not_be_shown_get_a_warning(decode):
    assert "--frame-seconds has no effect" in decode("clips.npz", *TIMED).err


@pytest.mark.parametrize("gap, texts", [(" ", WORDS), ("", "老周喜欢喝绿茶，不喜欢喝咖啡。" * 50)])
def test_cues_are_readable_and_lose_nothing(gap, texts):
    random = np.random.default_rng(0)
    ends = 3500 + random.choice([0.21, 0.3, 0.5, 2], len(texts), p=[0.6, 0.3, 0.08, 0.02]).cumsum()
    words = [
        {"word": t, "start": end - 0.2, "end": end} for t, end in zip(texts, ends, strict=True)
    ]
    cues = list(srt_reader.parse("\n".join(srt_cues(gap.join(texts), words))))
    assert gap.join(cue.content.replace("\n", gap) for cue in cues) == gap.join(texts)
    assert all(first.end <= second.start for first, second in itertools.pairwise(cues))
    assert len(cues) < len(texts) / 6
    for cue in cues:
        lines = cue.content.split("\n")
        assert len(lines) <= 2 and max(map(cell_len, lines)) <= 42
        assert 0 < (cue.end - cue.start).total_seconds() <= 7.001
        assert not any(line.startswith(("，", "。")) for line in lines)
