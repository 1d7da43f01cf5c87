"""Promise 1: a program that uses the names in a release's manual keeps working."""

from tests.release import surface


def test_every_released_name_is_still_in_the_code_and_in_the_manual():
    released = surface.PATH.read_text().splitlines()
    assert len(released) > 600
    is_shown = dict(surface.current())
    assert [line for line in released if line not in is_shown] == [], "gone from the code"
    assert [line for line in released if not is_shown[line]] == [], "missing from the manual"


def test_a_new_optional_parameter_passes_and_any_other_change_fails():
    def lines(function):
        return {name.line for name in surface.signature_names("f", function, "")}

    released = lines(lambda a, b=1: None)
    assert released <= lines(lambda a, b=1, c=2, *, d=3: None)
    for changed in (lambda a: 0, lambda a, c=1: 0, lambda a, c=0, b=1: 0, lambda a, b=1, *, c: 0):
        assert not released <= lines(changed)


def test_a_parameter_counts_as_shown_only_in_a_call_of_its_own_function():
    page = "`Model.f(a)` and `g(b=1)`"
    is_shown = dict(surface.signature_names("Model.f", lambda a, b=1: None, page))
    assert is_shown["Model.f() keyword a"] and not is_shown["Model.f() keyword b=1"]
