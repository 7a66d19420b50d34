from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [
        ("shop", "0005_remove_order_coupon"),
    ]

    operations = [
        migrations.RenameModel(
            old_name="Customer",
            new_name="Client",
        ),
    ]
