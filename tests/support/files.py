"""Mail with attachments, as a request gives it and as the sandbox's SendGrid receives it."""

from base64 import b64decode


def mail_with(*files):
    """Each file is a `uri`, a path, or the bytes themselves."""
    attachments = [
        {"filename": "statement.pdf"}
        | ({"content": file} if isinstance(file, bytes) else {"uri": str(file)})
        for file in files
    ]
    return {"subject": "Your statement", "text": "It is attached.", "attachments": attachments}


def files_received(world, to):
    """The bytes of each file, for each message that this recipient got."""
    return [
        [b64decode(file["content"]) for file in letter.request["attachments"]]
        for letter in world.sandbox.received_by(to)
    ]
