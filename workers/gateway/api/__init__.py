"""The HTTP API. See docs/http-api.md."""
