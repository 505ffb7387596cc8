from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

OPTIONS = {
    "start_to_close_timeout": timedelta(seconds=20),
    "retry_policy": RetryPolicy(maximum_attempts=5),
}


@workflow.defn
class Textbook:
    @workflow.run
    async def run(self, request: dict) -> None:
        if not await workflow.execute_activity("was_sent", request["key"], **OPTIONS):
            await workflow.execute_activity("send", request, **OPTIONS)
            await workflow.execute_activity("mark_sent", request["key"], **OPTIONS)


@workflow.defn
class TextbookWithReceipt(Textbook):
    def __init__(self) -> None:
        self.event = None

    @workflow.run
    async def run(self, request: dict) -> str:
        await super().run(request)
        await workflow.wait_condition(lambda: self.event, timeout=timedelta(hours=72))
        return self.event

    @workflow.signal
    def receipt(self, event: str) -> None:
        self.event = event


@workflow.defn(sandboxed=False)
class OneActivity:
    """The least that records a send before making it: no key, no claim, nothing to search by."""

    @workflow.run
    async def run(self, request: dict) -> None:
        await workflow.execute_activity("send", request, **OPTIONS)


@workflow.defn
class Empty:
    @workflow.run
    async def run(self, request: dict) -> None:
        pass
