"""Jinja as templates get it: with formats by locale, and with no guessing at values."""
