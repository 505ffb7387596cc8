import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="OutboxRow",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                (
                    "created_at",
                    models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
                ),
                ("priority", models.TextField(db_default="normal")),
                ("workflow_id", models.TextField(null=True)),
                ("series", models.TextField(null=True)),
                ("key_id", models.TextField(null=True)),
                ("request", models.TextField()),
                ("taken_until", models.DateTimeField(null=True)),
                ("cause", models.TextField(null=True)),
            ],
            options={
                "db_table": "onceward_outbox",
                "default_permissions": (),
                "indexes": [
                    models.Index(
                        condition=models.Q(("cause__isnull", True)),
                        fields=["priority", "id"],
                        name="onceward_outbox_waiting",
                    ),
                    models.Index(
                        condition=models.Q(("series__isnull", False)),
                        fields=["series", "id"],
                        name="onceward_outbox_series",
                    ),
                ],
                "constraints": [
                    models.CheckConstraint(
                        condition=models.Q(("priority__in", ["critical", "normal", "bulk"])),
                        name="onceward_outbox_priority",
                    )
                ],
            },
        ),
    ]
