"""Answers the query behind the UI's Current Details and its menu of signals."""

from collections.abc import Callable

from temporalio import workflow
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.common import RawValue
from temporalio.converter import PayloadConverter

from onceward.record import Signal

_QUERY = "__temporal_workflow_metadata"


def serve_details(details: Callable[[], str]) -> None:
    """`workflow.set_current_details` would need the text at each change, and few are ever read."""
    built_in = workflow.get_query_handler(_QUERY)
    assert built_in

    def answer():  # type: ignore[no-untyped-def]  # the SDK would evaluate hints for every run
        converter = PayloadConverter.default
        metadata = converter.from_payload(built_in().payload, WorkflowMetadata)
        metadata.current_details = details()
        menu = metadata.definition.signal_definitions
        for signal in [one for one in menu if one.name not in Signal]:  # these are not for people
            menu.remove(signal)
        return RawValue(converter.to_payload(metadata))

    workflow.set_query_handler(_QUERY, answer)
