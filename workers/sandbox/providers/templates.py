"""The templates that a provider's stand-in keeps."""

import json
from collections.abc import Mapping
from typing import Any


class KeptTemplates:
    """Every id is known, so that real settings work here, unless it is in `missing`."""

    def __init__(self) -> None:
        self.missing: set[str] = set()

    def fill(self, template_id: str, variables: Mapping[str, Any]) -> tuple[str, str]:
        """A subject and a text that show what the provider was given."""
        subject = f"Template {template_id}"
        return subject, f"{subject} with {json.dumps(variables, ensure_ascii=False)}"
