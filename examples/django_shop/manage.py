"""A shop whose mail goes out through Onceward. docs/django.md says how to run it."""

import os

from django.core.management import execute_from_command_line

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
execute_from_command_line()
