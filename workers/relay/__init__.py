"""The relay: it starts the notifications that an application has written to its outbox."""
