"""Temporal answers NOT_FOUND for a run that has closed, been deleted or never existed."""

from collections.abc import Awaitable

from temporalio.service import RPCError, RPCStatusCode


def is_not_found(error: BaseException) -> bool:
    return isinstance(error, RPCError) and error.status is RPCStatusCode.NOT_FOUND


async def unless_gone[R](call: Awaitable[R]) -> R | None:
    """The call's result, or None if Temporal does not have the run."""
    try:
        return await call
    except RPCError as error:
        if not is_not_found(error):
            raise
        return None


async def found(call: Awaitable[object]) -> bool:
    """Make a call that has no result, and say whether Temporal had the run."""

    async def made() -> bool:
        await call
        return True

    return bool(await unless_gone(made()))
