# A virtual environment for the Django project whose migrations the tests follow.

DJANGO_PROJECT=$ROOT/broker/tests/django
# Named after what it holds, so that a change of version makes a fresh one.
DJANGO_ENV=$CACHE/django-$(cksum <"$DJANGO_PROJECT/requirements.txt" | cut -d' ' -f1)

fetch_django() {
  require python
  say "installing Django and psycopg into $DJANGO_ENV"
  python3 -m venv "$DJANGO_ENV" &&
    "$DJANGO_ENV/bin/python" -m pip install --quiet --disable-pip-version-check \
      --require-hashes --requirement "$DJANGO_PROJECT/requirements.txt"
}

require_django() {
  install_once "$DJANGO_ENV" fetch_django >&2 || die "Django could not be installed"
}

run_django() {
  require_django
  # -B keeps compiled files out of the checkout.
  exec "$DJANGO_ENV/bin/python" -B "$DJANGO_PROJECT/manage.py" "$@"
}
