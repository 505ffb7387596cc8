"""What one notification would look like."""

from typing import Any

from onceward import EmailContent, SmsContent
from workers.operations.sending.checks import CheckedRequest
from workers.operations.sending.drafts import present
from workers.operations.sending.segments import segments


def preview(checked: CheckedRequest) -> dict[str, Any]:
    request, content = checked.request, checked.request.content
    shown = content.model_dump(mode="json", exclude_defaults=True)
    if isinstance(content, EmailContent) and content.attachments:
        shown["attachments"] = [
            f"{file.filename} ({file.uri or f'{len(file.data):,} bytes'})"
            for file in content.attachments
        ]
    others = request.model_dump(
        mode="json",
        exclude={"source", "key", "channel", "to", "sender", "content"},
        exclude_defaults=True,
    )
    return present(
        id=request.workflow_id,
        to=request.to,
        sender=checked.sender,
        **{"from": checked.from_ or None},
        **others | {"priority": request.priority.value},
        content=shown,
        sms=segments(content.text) if isinstance(content, SmsContent) else None,
    )
