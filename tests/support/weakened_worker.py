"""A worker whose rule for the first call is weakened, to show that the tests would notice."""

import sys

from temporalio import workflow

from workers.cli import main
from workflows import notification

RULES = {
    "none": lambda: True,
    "length alone": lambda: workflow.info().get_current_history_length() == 3,
}

if __name__ == "__main__":
    notification.in_first_task = RULES[sys.argv[1]]
    sys.argv[1:] = ["worker"]
    main()
