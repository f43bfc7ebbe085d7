"""Serves requests of a Django site to itself. Usage: site_server.py SECONDS"""

import sys
import time

import django
from django.conf import settings
from django.http import HttpResponse
from django.template import Context, Engine
from django.urls import path

settings.configure(ROOT_URLCONF=__name__, SECRET_KEY="key", ALLOWED_HOSTS=["*"],
                   INSTALLED_APPS=["django.contrib.contenttypes", "django.contrib.auth"],
                   DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3",
                                          "NAME": ":memory:"}})
django.setup()
PAGE = Engine().from_string("{% for one in users %}{{ one.username|title }} "
                            "{{ one.date_joined|date }}{% endfor %}")


def view(request):
    from django.contrib.auth.models import User
    return HttpResponse(PAGE.render(Context({"users": User.objects.order_by("username")})))


urlpatterns = [path("", view)]


def serve(client, seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        assert client.get("/").status_code == 200


def main():
    from django.contrib.auth.models import User
    from django.core.management import call_command
    from django.test import Client
    call_command("migrate", verbosity=0)
    for number in range(10):
        User.objects.create(username=f"user{number}")
    serve(Client(), float(sys.argv[1]))


main()
