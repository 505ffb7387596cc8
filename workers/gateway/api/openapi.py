"""Makes the OpenAPI document from the table of operations and its models."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema
from pydantic_core import core_schema

from onceward.fields import Strict
from workers.gateway.api.operations import Operation
from workers.gateway.api.problems import MEDIA_TYPE, Problem
from workers.gateway.api.waiting import MAX_WAIT_SECONDS

_WORKFLOW_ID = {
    "name": "workflow_id",
    "in": "path",
    "required": True,
    "description": "source:channel:key, percent-encoded",
    "schema": {"type": "string", "minLength": 1},
}
_WAIT = {
    "name": "wait",
    "in": "query",
    "description": "Seconds to wait for the outcome",
    "schema": {"type": "number", "minimum": 0, "maximum": MAX_WAIT_SECONDS, "default": 0},
}
_RETRY_AFTER = {"Retry-After": {"required": True, "schema": {"type": "integer"}}}


class _Schemas(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False  # generators of clients would make a type of each

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        """A `Strict` model reads `null` as absent, which its fields' types do not show."""
        described = super().model_schema(schema)
        if issubclass(schema["cls"], Strict):
            for name, field in described["properties"].items():
                if name not in described.get("required", ()) and not _allows_null(field):
                    notes = {
                        key: field.pop(key) for key in ("description", "default") & field.keys()
                    }
                    described["properties"][name] = {"anyOf": [field, {"type": "null"}], **notes}
        return described


def _allows_null(field: JsonSchemaValue) -> bool:
    return {"type": "null"} in field.get("anyOf", ())


def document(operations: list[Operation]) -> dict[str, Any]:
    models = [one.body for one in operations]
    models += [model for one in operations for model, _ in one.answers.values()]
    references, schemas = models_json_schema(
        [(model, "validation") for model in dict.fromkeys(models) if model],
        ref_template="#/components/schemas/{model}",
        schema_generator=_Schemas,
    )

    def content(model: type[BaseModel] | None) -> dict[str, Any]:
        kind = MEDIA_TYPE if model is Problem else "application/json"
        return {"content": {kind: {"schema": references[model, "validation"]}}} if model else {}

    def described(operation: Operation) -> dict[str, Any]:
        has_id, body = "{workflow_id}" in operation.path, operation.body
        entry = {
            "operationId": operation.name,
            "summary": operation.summary,
            "parameters": [_WORKFLOW_ID] * has_id + [_WAIT] * operation.can_wait,
            "responses": {
                str(status): {"description": meaning, **content(model)}
                | ({"headers": _RETRY_AFTER} if status in (429, 503) else {})
                for status, (model, meaning) in sorted(operation.answers.items())
            },
        }
        if body is None:
            return entry
        required = any(field.is_required() for field in body.model_fields.values())
        return entry | {"requestBody": {"required": required, **content(body)}}

    return {
        "openapi": "3.1.0",
        "info": {"title": "Onceward", "version": "1"},
        "security": [{"apiKey": []}],
        "paths": {one.path: {one.method.lower(): described(one)} for one in operations},
        "components": {
            "schemas": schemas["$defs"],
            "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
        },
    }
