import tomllib
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from rnnlm_cli.settings.checks import parse_bytes
from rnnlm_cli.settings.choices import Plan
from rnnlm_cli.settings.training import Settings
from rnnlm_cli.training.job import Start
from rnnlm_cli.training.plan import cost
from rnnlm_cli.training.plan.automatic import plan_hardware, plan_training
from rnnlm_cli.training.plan.size import network_bytes


class Words(bytes):
    """Stands in for a tokenizer of that length."""

    labels = ()
    kind = "word"


def corpus_of(tokens, vocab_size, length):
    train = SimpleNamespace(tokens=tokens, sequences=max(1, tokens // length))
    return SimpleNamespace(tokenizer=Words(vocab_size), train=train, valid=train)


CORPORA = st.builds(
    corpus_of,
    st.sampled_from([500, 20_000, 10**6, 3 * 10**7]),
    st.sampled_from([30, 2000, 50_000]),
    st.sampled_from([6, 25, 400]),
)
MODES = st.sampled_from(["line", "paragraph", "stream"])
SECONDS = st.floats(1, 3000)
GIVEN = st.fixed_dictionaries(
    {},
    optional={
        "hidden": st.integers(1, 300),
        "embedding": st.integers(1, 300),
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


def planned(corpus, seconds, settings, cuda=False, fine_tuning=False):
    plan = Plan(settings)
    plan_hardware(plan, corpus, cuda, 1)
    plan_training(plan, corpus, seconds, Start(inherited=fine_tuning))
    return plan


@given(CORPORA, MODES, SECONDS, st.floats(1, 4))
def test_more_time_never_gives_less_training(corpus, mode, seconds, factor):
    """Neither a smaller network, nor less arithmetic in the time and epochs that are allowed."""

    def training(seconds):
        settings = planned(corpus, seconds, {"sequence": mode}).settings
        steps = settings.bptt if mode == "stream" else corpus.train.tokens / corpus.train.sequences
        each = cost.training_seconds(
            settings, len(corpus.tokenizer), settings.batch_size, min(steps, settings.bptt)
        )
        return settings.hidden, min(seconds, settings.epochs * corpus.train.tokens * each)

    (width, work), (wider, more) = training(seconds), training(seconds * factor)
    assert wider >= width and more >= work


@given(CORPORA, MODES, st.none() | SECONDS, GIVEN, st.booleans(), st.booleans())
def test_given_settings_are_kept_and_every_choice_has_a_reason(
    corpus, mode, seconds, settings, cuda, fine_tuning
):
    plan = planned(corpus, seconds, settings | {"sequence": mode}, cuda, fine_tuning)
    resolved, defaults = vars(plan.settings), vars(Settings())
    assert {name: resolved[name] for name in settings} == settings
    chosen = {name for name in resolved if resolved[name] != defaults[name]} | plan.reasons.keys()
    assert all(len(plan.reasons[name].split()) > 2 for name in chosen - {*settings, "sequence"})
    assert {choice.name for choice in plan.choices} <= {
        *settings, "sequence", "hidden", "lookup_rows", "dropout", "epochs", "lr",
    }  # fmt: skip
    saved = tomllib.loads(plan.as_toml(Settings.names()))
    assert Settings(**Settings.checked(saved)) == plan.settings


@given(CORPORA, MODES, st.none() | SECONDS, st.sampled_from(["500kB", "2MB", "40MB"]))
def test_the_network_leaves_room_in_the_file(corpus, mode, seconds, limit):
    settings = planned(corpus, seconds, {"sequence": mode, "max_size": limit}).settings
    assert network_bytes(settings, len(corpus.tokenizer)) <= parse_bytes(limit)


def test_a_timed_plan_shows_the_epochs_that_will_fit_and_saves_their_limit():
    plan = planned(corpus_of(10**7, 8000, 25), 20, {"sequence": "line"})
    (shown,) = (choice.value for choice in plan.choices if choice.name == "epochs")
    assert 0 < float(shown.removeprefix("about ")) < 0.5 and plan.settings.epochs == 60


def test_rows_for_long_runs_of_letters_slow_down_with_more_epochs():
    """At full pace, 5 minutes on Tiny Shakespeare give a worse model than 1 minute."""

    def paces(length):
        corpus = corpus_of(10**6, 65, length)
        plans = [planned(corpus, None, {"epochs": epochs}) for epochs in (0.5, 2, 5, 15)]
        return [plan.settings.lookup_pace for plan in plans]

    assert paces(length=400) == [4.5, 1.2, 0.5, 0.25]
    assert paces(length=6) == [4.5, 4.5, 2, 1]  # names have only short n-grams
