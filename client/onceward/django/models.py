"""The outbox's table. docs/outbox.md describes its columns."""

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from onceward.outbox.rows import TABLE


class OutboxRow(models.Model):
    id = models.BigAutoField(primary_key=True)
    created_at = models.DateTimeField(db_default=Now())
    priority = models.TextField(db_default="normal")
    workflow_id = models.TextField(null=True)
    series = models.TextField(null=True)
    key_id = models.TextField(null=True)
    request = models.TextField()
    taken_until = models.DateTimeField(null=True)
    cause = models.TextField(null=True)

    class Meta:
        db_table = TABLE
        default_permissions = ()
        constraints = [
            models.CheckConstraint(
                condition=Q(priority__in=["critical", "normal", "bulk"]), name=f"{TABLE}_priority"
            )
        ]
        indexes = [
            models.Index(
                fields=["priority", "id"], condition=Q(cause__isnull=True), name=f"{TABLE}_waiting"
            ),
            models.Index(
                fields=["series", "id"], condition=Q(series__isnull=False), name=f"{TABLE}_series"
            ),
        ]
