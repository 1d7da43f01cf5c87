"""Tokens a second that a loaded model scores and samples. It runs with any release of rnnlm.

python benchmarks/rate.py RUN TEXT
"""

import json
import sys
import time

import rnnlm_cli

model = rnnlm_cli.load(sys.argv[1], device="cpu")
works = {
    "`sample`": lambda: model.sample(max_tokens=2000, seed=0)[0].tokens,
    "`sample --count 64`": lambda: sum(s.tokens for s in model.sample(count=64, max_tokens=60)),
    "`eval`": lambda: model.evaluate(sys.argv[2]).tokens,
}
rates = {}
for name, work in works.items():
    work()  # a warm-up
    began = time.perf_counter()
    rates[name] = work() / (time.perf_counter() - began)
print(json.dumps(rates))
