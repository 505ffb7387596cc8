"""The Temporal UI renders Markdown, in which a user's text must stay text."""

import re

# The marks that turn the direction of writing would also turn our words that follow.
_BREAKS = re.compile(r"[\s\x00-\x1f\u202a-\u202e\u2066-\u2069]+")


def literal(text: object) -> str:
    """A code span, in which nothing is a link, an image or HTML."""
    return "`" + (_BREAKS.sub(" ", str(text)).replace("`", "'") or " ") + "`"
