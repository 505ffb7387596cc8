"""A Django app with the outbox and an email backend on it. See docs/django.md."""
