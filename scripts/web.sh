# The tools that check the console's source. Building the broker needs none of them.

WEB_PROJECT=$ROOT/scripts/web
# Named after the lock file, so that a change of version makes a fresh one.
WEB_TOOLS=$CACHE/web-$(cat "$WEB_PROJECT"/package{,-lock}.json | cksum | cut -d' ' -f1)

fetch_web_tools() {
  say "installing the console's checkers into $WEB_TOOLS"
  mkdir -p "$WEB_TOOLS" &&
    cp "$WEB_PROJECT"/package{,-lock}.json "$WEB_TOOLS" &&
    (cd "$WEB_TOOLS" && npm ci --include dev --ignore-scripts --no-audit --no-fund --loglevel error)
}

require_web_tools() {
  require npm
  install_once "$WEB_TOOLS" fetch_web_tools >&2 || die "the console's checkers could not be installed"
}

check_console() {
  local modules=$WEB_TOOLS/node_modules console=$ROOT/broker/console
  step "$modules/.bin/prettier" --check --log-level warn "$console"
  step "$modules/.bin/tsc" --project "$console" --checkJs --strict --noEmit
  step env NODE_PATH="$modules" "$modules/.bin/eslint" --max-warnings 0 "$console"
}
