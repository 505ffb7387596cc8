"""Writes requests to a table in the caller's own transaction. See docs/outbox.md."""
