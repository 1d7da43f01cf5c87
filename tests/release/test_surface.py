"""Promise 1: a program written against a release keeps working."""

from tests.release import surface


def test_every_released_command_flag_json_key_and_python_name_is_still_there():
    released = surface.PATH.read_text().splitlines()
    present = set(surface.current())
    assert len(released) > 600 and [line for line in released if line not in present] == []


def test_a_new_optional_parameter_passes_and_any_other_change_fails():
    def lines(function):
        return set(surface._signature("f", function))

    released = lines(lambda a, b=1: None)
    assert released <= lines(lambda a, b=1, c=2, *, d=3: None)
    for changed in (lambda a: 0, lambda a, c=1: 0, lambda a, c=0, b=1: 0, lambda a, b=1, *, c: 0):
        assert not released <= lines(changed)
