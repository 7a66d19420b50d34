from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("shop", "0004_alter_order_total"),
    ]

    operations = [
        migrations.RemoveField(
            model_name="order",
            name="coupon",
        ),
    ]
