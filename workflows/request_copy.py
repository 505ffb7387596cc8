"""The copy of its request that a workflow keeps, to save its activities a read of the history."""

from base64 import b64decode
from copy import deepcopy

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from workflows.lifecycle import facts, steps

SMALL_BYTES = 8 * 1024
"""A larger request is never kept or passed on. Activities read it back from the history."""
_BYTES_FOR_A_RUN = 64 * 1024
_READ_THE_REQUEST = (
    steps.Admit,
    steps.CheckHold,
    steps.Dispatch,
    steps.Recover,
    steps.StartFallback,
)


class RequestCopy:
    """Every argument stays for the rest of the run, so a run passes only so many bytes in all.

    A dispatch's argument stays in the history, and a local activity's in the SDK's memory.
    """

    def __init__(self, request: RawValue | None) -> None:
        self._payload = _if_small(request.payload) if request else None
        self._bytes_left = _BYTES_FOR_A_RUN

    def follow(self, admitted: facts.Admitted) -> None:
        """Once a template is rendered, only that rendering may be sent."""
        if admitted.blocked:
            return
        if admitted.rendered:
            self._payload = _if_small(Payload.FromString(b64decode(admitted.rendered)))
        elif admitted.rendered_fields:
            self._payload = None

    def argument_for(self, task: steps.Task) -> RawValue | None:
        if self._payload is None or not isinstance(task, _READ_THE_REQUEST):
            return None
        self._bytes_left -= self._payload.ByteSize()
        return RawValue(self._payload) if self._bytes_left >= 0 else None


def _if_small(payload: Payload) -> Payload | None:
    # A copy, as a part of a protobuf message keeps the whole message in memory.
    return deepcopy(payload) if payload.ByteSize() <= SMALL_BYTES else None
