from django.apps import AppConfig
from django.core import checks

from onceward.django.checks import check_setup


class OncewardConfig(AppConfig):
    name = "onceward.django"
    label = "onceward"
    verbose_name = "Onceward"

    def ready(self) -> None:
        checks.register(check_setup)
