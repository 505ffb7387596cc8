"""OpenTelemetry traces. Imported only when an endpoint is set, so they cost nothing otherwise."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pydantic import TypeAdapter
from temporalio import worker
from temporalio.api.common.v1 import Payload
from temporalio.contrib.opentelemetry import TracingInterceptor, TracingWorkflowInboundInterceptor
from temporalio.converter import DefaultPayloadConverter

from workflows.lifecycle.facts import Called

_CARRIER = TypeAdapter(dict[str, str])


class _Headers(DefaultPayloadConverter):
    """A trace header that is encrypted or malformed must not wedge its notification."""

    def from_payloads(
        self, payloads: Sequence[Payload], type_hints: list[type] | None = None
    ) -> list[Any]:
        carrier = {}
        with suppress(ValueError):
            carrier = _CARRIER.validate_json(payloads[0].data)
        carrier.pop("baggage", None)  # the caller's own, and it may be personal
        return [carrier]


class _WorkflowSpans(TracingWorkflowInboundInterceptor):
    def __init__(self, next: worker.WorkflowInboundInterceptor) -> None:  # noqa: A002
        super().__init__(next)
        self.payload_converter = _HEADERS


class _CallAttributes(worker.ActivityInboundInterceptor):
    async def execute_activity(self, input: worker.ExecuteActivityInput) -> Any:  # noqa: A002
        result = await super().execute_activity(input)
        called = result.first_call.result if getattr(result, "first_call", None) else result
        if isinstance(called, Called):
            facts = called.attempt.model_dump(
                mode="json", include={"provider", "number", "outcome", "code"}
            )
            attributes = {f"onceward.attempt.{name}": value for name, value in facts.items()}
            trace.get_current_span().set_attributes(attributes)
        return result


class Tracing(TracingInterceptor):
    def __init__(self, tracer: trace.Tracer) -> None:
        super().__init__(tracer)
        self.payload_converter = _HEADERS

    def intercept_activity(
        self,
        next: worker.ActivityInboundInterceptor,  # noqa: A002
    ) -> worker.ActivityInboundInterceptor:
        return super().intercept_activity(_CallAttributes(next))

    def workflow_interceptor_class(
        self,
        input: worker.WorkflowInterceptorClassInput,  # noqa: A002
    ) -> type[TracingWorkflowInboundInterceptor]:
        super().workflow_interceptor_class(input)
        return _WorkflowSpans


_HEADERS = _Headers()


@asynccontextmanager
async def tracing() -> AsyncIterator[Tracing]:
    """Exports as the standard `OTEL_*` variables say, and flushes at the end."""
    name = os.environ.get("OTEL_SERVICE_NAME", "onceward")
    provider = TracerProvider(resource=Resource.create({SERVICE_NAME: name}))
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    try:
        yield Tracing(provider.get_tracer("onceward"))
    finally:
        await asyncio.to_thread(provider.shutdown)
