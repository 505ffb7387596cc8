"""The workers' data converter. It has no codec: only activities open a request."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel
from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.common import RawValue
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import DataConverter, DefaultFailureConverter, PayloadConverter
from temporalio.exceptions import ApplicationError

# The SDK makes a converter for every run. This one is shared, or each would rebuild its schemas.
_pydantic = PydanticPayloadConverter()
_REFUSALS = ("InvalidRequest", "KeyConflict")


class _Converter(PayloadConverter):
    def to_payloads(self, values: Sequence[Any]) -> list[Payload]:
        return [
            _json_payload(value) if isinstance(value, BaseModel) else _pydantic.to_payload(value)
            for value in values
        ]

    def from_payloads(
        self, payloads: Sequence[Payload], type_hints: list[type] | None = None
    ) -> list[Any]:
        """Leave untyped payloads as they came, so that no input can wedge a workflow task."""
        return _pydantic.from_payloads(payloads, type_hints or [RawValue] * len(payloads))


def _json_payload(model: BaseModel) -> Payload:
    data = model.__pydantic_serializer__.to_json(model)
    return Payload(metadata={"encoding": b"json/plain"}, data=data)


class _Failures(DefaultFailureConverter):
    def to_failure(
        self, exception: BaseException, payload_converter: PayloadConverter, failure: Failure
    ) -> None:
        super().to_failure(exception, payload_converter, failure)
        # A refused request is the caller's mistake. With a stack trace it would look like a crash.
        if isinstance(exception, ApplicationError) and exception.type in _REFUSALS:
            failure.stack_trace = ""


data_converter = DataConverter(
    payload_converter_class=_Converter, failure_converter_class=_Failures
)
