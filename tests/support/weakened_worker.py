"""A worker with only the given rule for its first call, to show that the tests depend on the rule.

It writes no key to the database before that call, as the key would be a second guard.
"""

import sys

from temporalio import workflow

from activities.admission.key_use import KeyUse
from workers.cli import main
from workflows import notification

RULES = {
    "whole": notification.in_first_task,
    "none": lambda: True,
    "length alone": lambda: workflow.info().get_current_history_length() == 3,
}


async def keep_no_key(*_):
    return True


if __name__ == "__main__":
    notification.in_first_task = RULES[sys.argv[1]]
    KeyUse.keep = keep_no_key
    sys.argv[1:] = ["worker"]
    main()
