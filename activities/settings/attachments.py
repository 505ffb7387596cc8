"""The `[attachments]` section."""

from activities.setting_types import Plain, Section


class AttachmentSettings(Section):
    allow: list[Plain] = []
    """The prefixes under which an attachment's `uri` may lie."""
