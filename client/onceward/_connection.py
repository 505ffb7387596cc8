"""The connection to Temporal. It is made when first needed, and made again in a forked child."""

import os
import re
from dataclasses import replace
from functools import cache
from typing import Any

from temporalio.api.workflowservice.v1 import GetSystemInfoRequest
from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.envconfig import ClientConfig
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.service import GrpcCompression, RPCError, RPCStatusCode, ServiceClient

from onceward.errors import BadSetup, Unavailable

AWAY = frozenset(
    {
        RPCStatusCode.UNAVAILABLE,
        RPCStatusCode.DEADLINE_EXCEEDED,
        # A connection that breaks during a call is reported as one of these.
        RPCStatusCode.CANCELLED,
        RPCStatusCode.UNKNOWN,
        RPCStatusCode.INTERNAL,
    }
)


def temporal_options(**given: Any) -> dict[str, Any]:
    """What the SDK's environment config says (`TEMPORAL_ADDRESS` and the rest), under `given`."""
    try:
        configured = ClientConfig.load_client_connect_config()
    except (RuntimeError, ValueError, OSError) as error:
        raise BadSetup(f"Temporal's environment config cannot be read: {error}") from None
    defaults = {
        "target_host": "127.0.0.1:7233",
        "data_converter": pydantic_data_converter,
        # gzip costs both ends CPU on every call, and cannot shrink an encrypted request.
        "grpc_compression": GrpcCompression.NONE,
    }
    return {**defaults, **configured, **given}


async def connect_temporal(**given: Any) -> Client:
    """A plain Temporal client. Unless it is `lazy`, Temporal must be up."""
    options = temporal_options(**given)
    try:
        return await Client.connect(**options)
    except ValueError as error:
        raise BadSetup(f"Temporal's options are wrong: {error}") from None
    except RuntimeError as error:
        raise unreachable(options["target_host"], error) from None


def unreachable(address: str, cause: object) -> Unavailable:
    # The SDK's text is a dump of nested errors, whose last quoted part is the cause in words.
    words = [str(cause)[-160:], *re.findall(r'"([^"]+)"', str(cause))][-1]
    return Unavailable(
        f"cannot reach Temporal at {address} ({words[:160]}). Set TEMPORAL_ADDRESS, or start"
        " a local stack with `onceward dev`"
    )


class Connection:
    def __init__(self, temporal: Client) -> None:
        self.temporal = temporal
        self.address = temporal.service_client.config.target_host
        self.is_up = not temporal.service_client.config.lazy
        """False until Temporal has answered, and again once it has failed to."""
        self._pid = os.getpid()

    async def ready(self) -> None:
        """Return once Temporal answers. While it is away, no write is left in doubt by trying."""
        if self._pid != os.getpid():
            await self._replace_inherited()
        if self.is_up:
            return
        try:
            await self._greet()
        except AssertionError:  # the SDK's default runtime was made before this process was forked
            await self._replace_inherited()
            await self._greet()
        self.is_up = True

    async def _greet(self) -> None:
        try:
            await self.temporal.workflow_service.get_system_info(GetSystemInfoRequest())
        except RPCError as error:
            if error.status in AWAY:  # any other refusal is for the call itself to meet
                raise unreachable(self.address, error) from None
        except RuntimeError as error:
            raise unreachable(self.address, error) from None
        except ValueError as error:
            raise BadSetup(f"Temporal's options are wrong: {error}") from None

    async def _replace_inherited(self) -> None:
        """The SDK's connections run on native threads, which a fork leaves behind."""
        config = self.temporal.config()
        own = replace(config["service_client"].config, runtime=_runtime(os.getpid()), lazy=True)
        config["service_client"] = await ServiceClient.connect(own)
        self.temporal, self.is_up, self._pid = Client(**config), False, os.getpid()


@cache
def _runtime(pid: int) -> Runtime:
    return Runtime(telemetry=TelemetryConfig())
