"""A timeout that is no number must not reach the event loop, which other calls share."""

import math

import pytest

from onceward import BadSetup
from onceward._call import Call


def test_a_timeout_that_is_not_a_number_is_refused():
    with pytest.raises(BadSetup, match="timeout"):
        Call(None, "shop:email:1", math.nan)
