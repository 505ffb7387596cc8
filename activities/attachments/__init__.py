"""Attachments whose bytes stay out of Temporal. See docs/attachments.md."""
