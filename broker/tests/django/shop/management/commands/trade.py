"""The shop's traffic, through the ORM, until SIGTERM.

Each transaction uses the models as the last applied migration left them, as the release that goes
with that migration would. One that a migration overtakes fails, and is left out.
"""

import random
import signal
import threading
from collections import Counter
from decimal import Decimal
from functools import cache

from django.apps.registry import Apps
from django.core.management.base import BaseCommand, CommandParser
from django.db import DatabaseError, connection, transaction
from django.db.migrations.loader import MigrationLoader
from django.db.migrations.recorder import MigrationRecorder
from django.db.models import DecimalField, Model

CUSTOMERS = 10
ORDERS = 400
# Orders whose id is below this are never written again, so only migrations change them.
FIRST_OPEN_ORDER = 100
# PostgreSQL keeps a note this long apart, and leaves it out of updates that do not change it.
LONG_NOTE_BYTES = 4_000
# It says so once it has committed this many transactions under one migration.
ENOUGH = 10
PAUSE_SECONDS = 0.03


class Shop:
    """What the application does, with one release's models."""

    def __init__(self, apps: Apps) -> None:
        models = {model.__name__: model for model in apps.get_app_config("shop").get_models()}
        self.products, self.orders = models["Product"].objects, models["Order"].objects
        self.customers = (models.get("Client") or models["Customer"]).objects
        self.refunds = models["Refund"].objects if "Refund" in models else None
        self.fields = {field.name: field for field in models["Order"]._meta.fields}

    def open(self) -> None:
        for number in range(CUSTOMERS):
            product = self.products.create(name=f"product {number}")
            self.customers.create(name=f"customer {number}").favourites.add(product)
        self.orders.bulk_create(self.new_order() for _ in range(ORDERS))

    def trade(self) -> None:
        self.new_order().save()
        order = self.open_order()
        changes = self.order_values()
        for name, value in random.sample(sorted(changes.items()), 2):
            setattr(order, name, value)
        order.save(update_fields=[*changes, "changed_at"])
        if self.refunds is not None:
            self.refunds.create(order=order, reason="late")

        customer = self.customers.get(id=random.randint(1, CUSTOMERS))
        customer.name = f"customer {random.randrange(1_000)}"
        customer.save()
        customer.favourites.set(random.sample(range(1, CUSTOMERS + 1), 2))
        if random.random() < 0.5:
            self.open_order().delete()

    def new_order(self) -> Model:
        note = random.randbytes(LONG_NOTE_BYTES if random.random() < 0.2 else 10).hex()
        return self.orders.model(note=note, **self.order_values())

    def open_order(self) -> Model:
        orders = self.orders.filter(id__gte=FIRST_OPEN_ORDER).order_by("id")
        return orders[random.randrange(orders.count())]

    def order_values(self) -> dict[str, object]:
        price = random.randint(1, 10_000)
        has_cents = isinstance(self.fields.get("total"), DecimalField)
        values = {
            "amount": price,
            "total": Decimal(price) / 100 if has_cents else price,
            "coupon": random.choice([None, "SPRING"]),
            "status": random.choice(["new", "paid", "sent"]),
        }
        known = {name: value for name, value in values.items() if name in self.fields}
        return known | {"customer_id": random.randint(1, CUSTOMERS)}


@cache
def release(migration: str) -> Shop:
    return Shop(MigrationLoader(None).project_state(("shop", migration)).apps)


def last_migration() -> str:
    return MigrationRecorder.Migration.objects.filter(app="shop").latest("id").name


class Command(BaseCommand):
    help = "Fills the shop, then places, changes and cancels orders."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("seed", type=int)

    def handle(self, seed: int, **_options: object) -> None:
        random.seed(seed)
        stopped = threading.Event()
        signal.signal(signal.SIGTERM, lambda *_: stopped.set())
        with connection.cursor() as cursor:
            # Sooner than PostgreSQL looks for a deadlock, so that a migration is never its victim.
            cursor.execute("SET lock_timeout = '100ms'")
        with transaction.atomic():
            release(last_migration()).open()

        committed: Counter[str] = Counter()
        while not stopped.wait(PAUSE_SECONDS):
            migration = last_migration()
            try:
                with transaction.atomic():
                    release(migration).trade()
            except DatabaseError as error:
                print(f"left out: {error}", flush=True)
                continue
            committed[migration] += 1
            if committed[migration] == ENOUGH:
                print(f"traded under {migration}", flush=True)
