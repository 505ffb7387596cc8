"""SMTP in. See docs/smtp-in.md."""
