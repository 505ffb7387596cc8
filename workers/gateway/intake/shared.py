"""What both ways in use together, so that each limit holds across them."""

from activities.context import Context
from workers.gateway.intake.rates import Rates
from workers.gateway.intake.room import Room
from workers.gateway.intake.starter import Starter


class Intake:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.starter = Starter(context)
        self.rates = Rates(context)
        self.room = Room()
