import pytest

from onceward import Unavailable


@pytest.mark.parametrize("cause", ["Namespace a is not found", "Namespace a is not found."])
def test_a_cause_is_followed_by_one_full_stop(cause):
    error = Unavailable(cause).of_a_write(False)
    assert str(error) == "Namespace a is not found. This call stored nothing"
