"""Each section measures, prints a table, and writes it between its markers in docs/."""

import argparse
import tempfile
from pathlib import Path

from benchmarks import (
    choosing,
    generating,
    inference,
    learning,
    recall,
    recognition,
    rivals,
    scale,
    selecting,
    sizes,
    speed,
    step,
    web,
)
from benchmarks.bench import DOCS, Bench

ON_PTB = {
    "baseline": speed.baseline,
    "speed": speed.time_to_perplexity,
    "step": step.ways,
    "long": speed.long_run,
    "inference": inference.without_tables,
    "scale": scale.growth,
    "techniques": learning.techniques,
    "backprop": learning.backprop,
}
ON_OTHER_CORPORA = {
    "more-time": speed.with_more_time,
    "novels": sizes.with_ngram,
    "rivals-novels": rivals.on_novels,
    "shrinking": sizes.shrinking,
    "rates": inference.with_tables,
    "recall": recall.beside_compressors,
    "keyboard": generating.keyboard,
    "web": web.in_node,
    "decoding": recognition.decoding,
    "confidences": recognition.confidences,
    "choosing": choosing.beside_a_trigram,
    "selecting": selecting.hidden_lines,
    "comparing": learning.compared,
    "labels": generating.labels,
}
SECTIONS = ON_PTB | ON_OTHER_CORPORA


def main(arguments: list[str] | None = None) -> None:
    options = _parse(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(
            ptb=options.ptb,
            corpora=options.corpora,
            repeats=options.repeats,
            folder=options.keep or Path(scratch),
            docs=DOCS,
            quick=options.quick,
        )
        bench.folder.mkdir(exist_ok=True)
        for name in options.sections or _usual_sections(bench):
            bench.publish(name, SECTIONS[name](bench))


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--quick", action="store_true", help="only short runs; write nothing")
    parser.add_argument("--ptb", type=Path, default=Path("data/downloads/ptb"))
    parser.add_argument("--corpora", type=Path, help="a folder of texts other than PTB")
    parser.add_argument("--repeats", type=int, default=5, help="of the shortest run")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the runs")
    options = parser.parse_args(arguments)
    unknown = set(options.sections) - SECTIONS.keys()
    if unknown:
        parser.error(f"no such section: {', '.join(unknown)}")
    return options


def _usual_sections(bench: Bench) -> list[str]:
    if bench.quick:
        return ["speed"]
    return list(SECTIONS if bench.corpora else ON_PTB)


if __name__ == "__main__":
    main()
