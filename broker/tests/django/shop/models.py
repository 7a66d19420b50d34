from django.db import models


class Product(models.Model):
    name = models.CharField(max_length=50)


class Client(models.Model):
    name = models.CharField(max_length=50)
    favourites = models.ManyToManyField(Product)


class Order(models.Model):
    customer = models.ForeignKey(Client, on_delete=models.CASCADE)
    total = models.DecimalField(max_digits=12, decimal_places=2)
    note = models.TextField()
    changed_at = models.DateTimeField(auto_now=True)
    status = models.CharField(max_length=10, default="new")


class Refund(models.Model):
    order = models.ForeignKey(Order, on_delete=models.CASCADE)
    reason = models.CharField(max_length=50)
