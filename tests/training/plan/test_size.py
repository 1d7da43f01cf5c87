from tests.tools import ENGLISH


def test_only_a_remedy_that_can_help_is_named(cli):
    command = ["train", ENGLISH, "--epochs", 0.1, "--max-size"]
    message = cli(*command, "6kB", "--hidden", 8, status=2).err
    assert "leave out" not in message and "--tokenizer char" in message
    cli(*command, "6kB", "--hidden", 8, "--tokenizer", "char")
    assert cli(*command, "1kB", "--tokenizer", "char", status=2).err.endswith("Raise it.\n")


def test_a_limit_that_the_narrowest_embedding_meets_is_met(cli):
    command = ["train", ENGLISH, "--epochs", 0.1, "--hidden", 64, "--json", "--max-size"]
    for kilobytes in (83, 97):
        assert cli(*command, f"{kilobytes}kB").json["saved_bytes"] <= 1000 * kilobytes
