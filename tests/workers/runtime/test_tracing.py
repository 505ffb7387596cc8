import sys

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from opentelemetry import baggage, context, trace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from temporalio.contrib.opentelemetry import TracingInterceptor
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from onceward import Client
from tests.support.world import eventually, run
from workers.runtime.tracing import Tracing
from workflows.converter import data_converter
from workflows.notification import Notification


class Garbling(TracingInterceptor):
    def _context_to_headers(self, headers):
        return {self.header_key: self.payload_converter.to_payloads([b"\xff encrypted"])[0]}


async def test_one_trace_runs_from_the_caller_to_the_call_and_replay_is_unmoved(world, monkeypatch):
    exports = []

    async def collect(request):
        exports.append(await request.read())
        return web.Response()

    def spans():
        return [
            span
            for body in exports
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    async def caller(interceptor):
        keys = world.tables["encryption"]["keys"]
        return await Client.connect(keys=keys, interceptors=[interceptor], **world.temporal.options)

    collector = await world.exits.enter_async_context(RawTestServer(collect))
    await world.prepare()
    untraced, traced, garbled = requests = [world.request(track_for=0) for _ in range(3)]
    await world.start()
    await world.client.send(untraced)
    await world.handle(untraced).result()
    await world.stop_worker()
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", f"http://127.0.0.1:{collector.port}")
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "100")
    await world.start()

    world.sandbox.act_out("refuse", to=traced["to"])  # its answer quotes the address
    tracer = TracerProvider().get_tracer("statements")
    token = context.attach(baggage.set_baggage("email", traced["to"]))
    with tracer.start_as_current_span("month end") as root:
        await (await caller(TracingInterceptor(tracer))).submit(traced)
    context.detach(token)
    await (await caller(Garbling())).submit(garbled)
    for request in requests:
        await world.handle(request).result()
    assert world.received(garbled) == 1

    trace_id = root.get_span_context().trace_id.to_bytes(16)
    (call,) = await eventually(
        lambda: [s for s in spans() if (s.trace_id, s.name) == (trace_id, "RunActivity:admit")]
    )
    attributes = {one.key: one.value.string_value for one in call.attributes}
    assert attributes["onceward.attempt.provider"] == "mail"
    assert attributes["onceward.attempt.outcome"] == "rejected"
    for private in (traced["to"], "It is ready", "SG.sandbox-key"):
        assert private.encode() not in b"".join(exports)

    for interceptors in ([], [Tracing(trace.NoOpTracer())]):
        replayer = Replayer(
            workflows=[Notification],
            data_converter=data_converter,
            workflow_runner=UnsandboxedWorkflowRunner(),
            interceptors=interceptors,
        )
        for request in requests:
            await replayer.replay_workflow(await world.handle(request).fetch_history())


async def test_a_worker_without_traces_does_not_even_import_them():
    check = (
        "import sys, workers.runtime.process; sys.exit('workers.runtime.tracing' in sys.modules)"
    )
    assert (await run(sys.executable, "-c", check)).code == 0
