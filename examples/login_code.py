"""Text a login code: `python examples/login_code.py +12025550123`."""

import secrets
import sys
import uuid

from onceward import BlockingClient, Record


def send_code(client: BlockingClient, phone: str, challenge_id: str, code: str) -> Record:
    """Safe to call again with the same challenge, say after a crash: the code goes once."""
    return client.send(
        {
            "key": challenge_id,
            "purpose": "login-code",
            "priority": "critical",  # its own queue, and it expires in five minutes
            "supersedes": "login-code",  # cancels an older code that is still unsent
            "channel": "sms",
            "to": phone,
            "content": {"text": f"Your Example Bank code is {code}"},
        },
        timeout=20,
    )


if __name__ == "__main__":
    # A real service stores the challenge and its code before it sends.
    challenge_id, code = str(uuid.uuid4()), f"{secrets.randbelow(10**6):06}"
    with BlockingClient(source="login") as client:
        record = send_code(client, sys.argv[1], challenge_id, code)
    print(f"{record.workflow_id} {record.state}: {record.reason}")
