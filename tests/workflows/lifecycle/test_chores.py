"""A chore never gives up, so its tries must thin out."""

from datetime import timedelta

import pytest

from tests.support.story import START, Story, routine_result
from workflows.lifecycle import facts, steps

DOWN = facts.Blocked(code="redis", reason="Redis is down")
YEAR = timedelta(days=365)


def failed_tries(story, chore):
    """When each try at this chore was made, over a year in which all of them fail."""
    times = []
    while story.now < START + YEAR:
        step = story.life.next_step(story.now)
        if isinstance(step, steps.Finish):
            break
        if isinstance(step, steps.Wait):
            story.now = step.until
        elif isinstance(step, chore):
            times.append(story.now)
            story.life.finished(step, DOWN, story.now)
        else:
            story.life.finished(step, routine_result(step), story.now)
    return times


@pytest.mark.parametrize("chore", [steps.Close, steps.Confirm])
def test_a_chore_that_fails_for_a_year_is_tried_to_the_end_but_under_300_times(chore):
    times = failed_tries(
        Story(confirm_states=["unresolved"]).call("unknown", on_unknown="review"), chore
    )
    assert len(times) < 300
    assert times[-1] > START + 0.9 * YEAR


def test_a_fallback_that_cannot_start_is_tried_seldom_but_until_just_before_the_deadline():
    story = Story(has_fallback=True, deadline=START + YEAR).call("rejected")
    times = failed_tries(story, steps.StartFallback)
    assert len(times) < 300
    assert times[-1] > START + YEAR - timedelta(minutes=6)
