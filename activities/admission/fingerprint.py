"""What is kept of a key's first request, so that a later one can be told to repeat or conflict.

A fingerprint is `<message>/<instructions>/<sender>`. The first two are keyed hashes, and the second
is empty if there are none. Release 0.1.0 kept only the first. `onceward/repeats.py` has the rule.
"""

from onceward.codec import Codec, key_id_of
from onceward.content import TemplateContent
from onceward.repeats import instructions, is_other_sender
from onceward.request import Request


class Fingerprint:
    def __init__(self, given: Request, prepared: Request, sender: str, codec: Codec) -> None:
        # A template's variables identify it, so that an edit does not make a repeat conflict.
        if isinstance(given.content, TemplateContent):
            prepared = given.model_copy(update={"to": prepared.to})
        self._messages = codec.keyed_hashes(prepared.identity())
        asked = instructions(given)
        self._instructions = codec.keyed_hashes(asked) if asked else [""]
        self._named_sender = given.sender
        self.to_store = f"{self._messages[0]}/{self._instructions[0]}/{sender}"

    def conflicts_with(self, stored: str) -> bool:
        message, *rest = stored.split("/")
        # One made under a retired key, or erased, cannot be compared. Nothing is sent either way.
        if key_id_of(message) not in map(key_id_of, self._messages):
            return False
        if message not in self._messages:
            return True
        return bool(rest) and (
            rest[0] not in self._instructions or is_other_sender(rest[1], self._named_sender)
        )
