"""The outbox under faults, and its speed. See docs/outbox.md."""
