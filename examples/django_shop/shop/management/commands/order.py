import secrets

from django.contrib.auth.models import User
from django.core.mail import send_mail
from django.core.management import BaseCommand, CommandError
from django.db import transaction
from shop.models import Order

from onceward.django import outbox


class Command(BaseCommand):
    help = "Place an order. Its mail and its text go out only if it commits."

    def add_arguments(self, parser):
        parser.add_argument("email")
        parser.add_argument("phone")
        parser.add_argument("--declined", action="store_true", help="Let the payment fail")

    @transaction.atomic
    def handle(self, email, phone, declined, **_):
        customer = User.objects.filter(email=email).first()
        customer = customer or User.objects.create_user(email, email, secrets.token_urlsafe())
        order = Order.objects.create(customer=customer)
        send_mail(f"Order {order.pk}", "Thank you for your order.", None, [email])
        outbox.add(
            {
                "key": f"order/{order.pk}",
                "purpose": "order-update",
                "channel": "sms",
                "to": phone,
                "content": {"text": f"We have your order {order.pk}."},
            }
        )
        if declined:
            raise CommandError("The card was declined, so nothing is sent.")
        return f"Placed order {order.pk}."
