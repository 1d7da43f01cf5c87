"""The plan is a pure function, so these tests train nothing."""

import dataclasses
import itertools
import math
import tomllib

import hypothesis
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rnnlm_cli.network.lookup import row_width
from rnnlm_cli.network.weights import count_parameters
from rnnlm_cli.settings.group import parse_bytes
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training.plan import cost
from rnnlm_cli.training.plan.automatic import likely_passes, make_plan
from rnnlm_cli.training.plan.cost import network_bytes, plan_limit
from rnnlm_cli.training.plan.facts import CPU, GPU, Budget, Facts
from rnnlm_cli.training.plan.shape import plan_workers


def facts_of(tokens, vocab_size, length=25, evenness=0.7):
    """`evenness` is the entropy of a token, as a share of the most that it could be."""
    return Facts(
        tokens=round(tokens),
        sequences=max(1, round(tokens / length)),
        vocab_size=round(vocab_size),
        token_bits=evenness * math.log2(vocab_size),
        has_whole_words=True,
        frequent_ngrams=round(min(tokens, 8e6) / 12),
    )


def planned(facts, seconds=None, machine=CPU, **settings):
    given = Settings.of(**{"sequence": "line"} | settings)
    return make_plan(given, facts, Budget(seconds=seconds, machine=machine))


def between(low, high):
    """Each order of magnitude is as likely as any other."""
    return st.integers(0, 10_000).map(lambda step: low * (high / low) ** (step / 10_000))


TEXTS = st.tuples(between(500, 1e9), between(20, 50_000), between(5, 500), between(0.5, 0.9))
FACTS = TEXTS.map(lambda text: facts_of(*text))
MODES = st.sampled_from(["line", "paragraph", "stream"])
MACHINES = st.sampled_from([CPU, GPU])
SECONDS = between(1, 100_000)
LIMITS = between(2e5, 2e8).map(lambda size: f"{round(size)}B")
NUDGES = st.lists(st.sampled_from([0.99, 1, 1.01]), min_size=6, max_size=6)
GIVEN = st.fixed_dictionaries(
    {},
    optional={
        "hidden": st.integers(1, 300),
        "embedding": st.integers(1, 300),
        "layers": st.integers(1, 3),
        "epochs": st.floats(0.1, 50),
        "batch_size": st.integers(1, 99),
        "bptt": st.integers(1, 99),
        "lr": st.floats(1e-4, 1),
        "dropout": st.floats(0, 0.9),
        "weight_decay": st.floats(0, 1),
        "softmax": st.sampled_from(["exact", "sampled"]),
        "optimizer": st.sampled_from(["muon", "adamw", "sgd"]),
        "cell": st.sampled_from(["elman", "gru", "lstm"]),
    },
)


@given(FACTS, MODES, SECONDS, LIMITS, between(1, 4), MACHINES)
def test_more_time_never_gives_a_smaller_model(facts, mode, seconds, size, factor, machine):
    short, long = (
        planned(facts, s, machine=machine, sequence=mode, max_size=size)
        for s in (seconds, seconds * factor)
    )
    for name in ("hidden", "layers", "embedding"):
        assert getattr(long, name) >= getattr(short, name)
    assert numbers(long, facts) >= 0.999 * numbers(short, facts)


@given(FACTS, MODES, SECONDS, LIMITS, between(1, 4))
def test_more_room_never_gives_a_smaller_model(facts, mode, seconds, size, factor):
    sizes = size, f"{round(parse_bytes(size) * factor)}B"
    tight, roomy = (planned(facts, seconds, sequence=mode, max_size=s) for s in sizes)
    assert numbers(roomy, facts) >= 0.999 * numbers(tight, facts)  # rows are whole
    assert roomy.hidden >= tight.hidden


def numbers(settings, facts):
    """Without the matrix that only narrow rows need."""
    dense = dataclasses.replace(settings, lookup_rows=0)
    return count_parameters(dense, facts.vocab_size) + settings.lookup_rows * row_width(settings)


@hypothesis.settings(max_examples=300)
@given(TEXTS, MODES, SECONDS, LIMITS, NUDGES)
def test_a_small_change_makes_no_jump_but_one_step_in_width(text, mode, seconds, size, nudges):
    *nudged_text, more_time, more_room = nudges
    other = facts_of(*(value * nudge for value, nudge in zip(text, nudged_text, strict=True)))
    nudged = {"sequence": mode, "max_size": f"{round(parse_bytes(size) * more_room)}B"}
    first = planned(facts_of(*text), seconds, sequence=mode, max_size=size)
    second = planned(other, seconds * more_time, **nudged)
    assert max(first.hidden, second.hidden) <= 1.5 * min(first.hidden, second.hidden)
    same_width = planned(other, seconds * more_time, **nudged, hidden=first.hidden)
    batches = first.batch_size, same_width.batch_size
    hypothesis.assume(max(batches) < 1.2 * min(batches))  # a third row is a jump in speed
    rows = first.lookup_rows, same_width.lookup_rows
    if min(rows) == 0 < max(rows):  # tables begin with too few rows to matter
        assert max(rows) < 220
    else:
        assert jumps(first, same_width) == {}


def jumps(first, second):
    """A rounded number may change by a step, and a method may give way to an equal one."""
    found = {}
    first, second = (s.values() | {"lookup_width": row_width(s)} for s in (first, second))
    for name, value in first.items():
        if isinstance(value, int | float):
            step = 1 if isinstance(value, int) else 0.11 if name == "lookup_forgetting" else 0.02
            near = pytest.approx(value, rel=0.2, abs=step)
            if second[name] != near:
                found[name] = value, second[name]
    return found


@given(FACTS, MODES, st.none() | SECONDS, GIVEN, MACHINES, st.booleans())
def test_given_settings_are_kept_and_every_choice_has_a_reason(
    facts, mode, seconds, settings, machine, inherited
):
    facts = dataclasses.replace(facts, inherited=inherited)
    plan = planned(facts, seconds, machine, sequence=mode, **settings)
    resolved, defaults = plan.values(), Settings().values()
    assert {name: resolved[name] for name in settings} == settings
    chosen = {name for name in resolved if resolved[name] != defaults[name]} | plan.reasons.keys()
    assert all(len(plan.reasons[name].split()) > 2 for name in chosen - {*settings, "sequence"})
    assert {name for name, _, _ in plan.choices} <= {
        *settings, "sequence", "hidden", "lookup_rows", "dropout", "epochs", "lr",
    }  # fmt: skip
    saved = tomllib.loads(plan.as_toml(Settings.fields()))
    assert Settings(**Settings.checked(saved)) == plan


def test_a_gpu_is_known_to_read_the_text_often_and_so_gets_a_wide_network_with_dropout():
    """An H100 took 17 ms for a step of 4,096 tokens at any width up to 1,024."""
    h100 = dataclasses.replace(GPU, flops=200e12)
    facts = facts_of(1e6, 10_000)
    plan = planned(facts, 30, machine=h100, sequence="stream")
    passes = likely_passes(plan, facts, Budget(seconds=30, machine=h100))
    assert passes == pytest.approx(30 / 0.017 * 4096 / 1e6, rel=0.2)
    assert plan.hidden >= 192 and plan.dropout > 0.1


@given(FACTS, MODES, st.none() | SECONDS, LIMITS)
def test_the_network_leaves_room_in_the_file(facts, mode, seconds, size):
    settings = planned(facts, seconds, sequence=mode, max_size=size)
    assert network_bytes(settings, facts.vocab_size) <= parse_bytes(size)


@pytest.mark.parametrize("vocab_size", [100, 8000, 200_000])
def test_a_billion_tokens_and_a_day_give_a_sensible_network(vocab_size):
    facts, day = facts_of(1e9, vocab_size), Budget(seconds=86_400)
    settings = make_plan(plan_limit(Settings.of(sequence="stream"), day.seconds), facts, day)
    passes = likely_passes(settings, facts, day)
    assert 10 < passes * facts.tokens / cost.matrix_weights(settings) < 300
    assert 384 <= settings.hidden <= 1280 and settings.embedding >= 64
    batch = cost.first_batch_tokens(settings, facts.tokens, facts.sequences)
    assert 4000 <= settings.batch_growth * batch <= 20_000
    assert 0.003 < settings.lr < 0.02 and settings.dropout == 0
    assert 4 * count_parameters(settings, vocab_size) < 2e9


@pytest.mark.parametrize("seconds", [None, 600])
def test_a_text_whose_tokens_are_nearly_all_rare_is_read_only_a_few_times(seconds):
    """Ten kilobytes of Chinese have about 3,400 tokens of 900 kinds."""
    assert 3 <= planned(facts_of(3400, 900), seconds).epochs <= 5
    assert planned(facts_of(3400, 60), seconds).epochs >= 20


@given(FACTS, MODES, st.integers(1, 64), st.none() | between(0.01, 20))
def test_each_planned_worker_has_enough_to_do(facts, mode, cores, epochs):
    settings = Settings.of(sequence=mode, epochs=epochs)
    settings = plan_workers(settings, facts.tokens, facts.sequences, 1, cores)
    plan = make_plan(settings, facts, Budget())
    assert 1 <= plan.workers <= cores
    if plan.workers > 1:
        tokens = cost.first_batch_tokens(plan, facts.tokens, facts.sequences)
        assert tokens / plan.workers > 300 and plan.batch_size >= 2 * plan.workers
    if facts.tokens > 5e6 and not epochs:
        assert plan.workers >= min(cores, 8)


@pytest.mark.parametrize("classic", [{"textbook": True}, {"optimizer": "adamw"}])
def test_more_cores_do_not_enlarge_the_batch_of_a_classic_recipe(classic):
    facts = facts_of(1e7, 8000)
    settings = Settings.of(sequence="stream", **classic)
    plan = make_plan(plan_workers(settings, facts.tokens, facts.sequences, 1, 8), facts, Budget())
    assert plan.batch_size * plan.bptt == pytest.approx(1024, rel=0.05) and plan.workers == 2


def test_a_timed_plan_shows_the_epochs_that_will_fit_and_saves_their_limit():
    plan = planned(facts_of(1e7, 8000), 20, sequence="line")
    (reason,) = (reason for name, _, reason in plan.choices if name == "epochs")
    assert 0 < float(reason.split("about ")[1].split()[0]) < 0.5 and plan.epochs == 60


@pytest.mark.parametrize("vocab_size", [65, 8000])
def test_rows_that_do_not_forget_get_slower_with_more_epochs(vocab_size):
    """With fast rows, 5 minutes on Tiny Shakespeare give a worse model than 1 minute."""
    facts = facts_of(1e6, vocab_size, length=400)
    plans = [planned(facts, epochs=n, lookup_forgetting=0) for n in (0.5, 2, 5, 15)]
    for fewer, more in itertools.pairwise(plans):
        assert more.lookup_pace < fewer.lookup_pace and more.dropout >= fewer.dropout
    assert plans[0].dropout == plans[0].lookup_dropout == 0 < plans[-1].dropout


def test_rows_forget_unless_they_are_used_often_or_come_from_a_parent():
    facts = dataclasses.replace(facts_of(1e6, 8000), frequent_ngrams=100_000)
    short, long = (planned(facts, epochs=epochs) for epochs in (1, 15))
    assert long.lookup_forgetting == 1 and long.lookup_dropout == 0
    assert long.lookup_pace == short.lookup_pace
    repetitive = dataclasses.replace(facts, frequent_ngrams=5000)
    assert planned(repetitive).lookup_forgetting < 0.2
    assert planned(dataclasses.replace(facts, inherited=True)).lookup_forgetting == 0


def test_rows_widen_smoothly_until_they_are_full():
    facts = facts_of(1e6, 8000)
    sizes = [f"{round(2e6 * 1.02**step)}B" for step in range(60)]
    widths = [row_width(planned(facts, 300, max_size=size)) for size in sizes]
    assert widths[0] < 96 and widths[-1] > 192
    assert all(a <= b < 1.1 * a for a, b in itertools.pairwise(widths))


def test_rows_are_full_where_they_fit_and_narrower_with_less_room():
    def width(size):
        facts = facts_of(1e6, 500)
        return planned(facts, hidden=96, lookup_rows=100_000, max_size=size).lookup_width

    assert 8 <= width("200kB") < width("1MB") < width("4MB") < 192 and width("20MB") == 0
