# shellcheck shell=sh disable=SC2154
# How a machine calls the service, to join or to leave.

WORK=/run/provision-join.$$

begin_work() {
  if [ "$(id -u)" != 0 ]; then
    printf '%s\n' 'error: only root can do this' '  hint: put sudo before the sh in the line' >&2
    exit 1
  fi
  mkdir -p /run && rm -rf "$WORK" && mkdir -m 700 "$WORK" || exit 1
  trap 'rm -rf "$WORK"' EXIT
  : >"$WORK/pass"
}

# fetch PATH CURL_OPTION...: the pin stands in for a certificate. The token is in no process's arguments.
fetch() {
  route=$1
  shift
  printf 'Authorization: Bearer %s\n' "${t:-$(cat "$WORK/pass")}" |
    curl -q -gsSk --pinnedpubkey "$PIN" -H @- -H Expect: --connect-timeout 10 "$@" "$URL/v1/$route"
}

# post PATH SECONDS BODY_FILE ORDERS_FILE: goes on trying for SECONDS, and always leaves orders.
post() {
  last_try=$(($(date +%s) + $2))
  while :; do
    : >"$4"
    answer=0-$(fetch "$1" -m 90 --data-binary "@$3" -o "$4" -w '%{http_code}' 2>"$WORK/trouble") || answer=$?-
    case $answer in
      90-*) echo 'fail bad_token "the service has another key than the one in this line" "ask for a new line"' >"$4" ;;
      0-408 | 0-429 | 0-503 | [!0]*) : >"$4" ;;
    esac
    [ ! -s "$4" ] || return 0
    [ "$(date +%s)" -lt "$last_try" ] || break
    sleep 2
  done
  # shellcheck disable=SC2016
  echo 'cat "$WORK/trouble"; fail busy "$URL is busy or out of reach" "try again; its audit log may say why"' >"$4"
}

# say_who join|leave RUN: a public key alone can be a copy, so a minion signs. The text of sign.py is in $SIGN.
say_who() {
  say run "$2"
  say machine_id "$(head -c 32 /etc/machine-id 2>/dev/null)"
  [ ! -s "$PKI/minion.pem" ] || run_python -c "$SIGN" "$PKI/minion.pem" "provision $1 $2" 2>/dev/null || :
}

said() { sed -n "s/^@provision $1 //p" "$WORK/latest" | tail -n 1; }

complain() {
  {
    said message | sed 's/^/error: /'
    grep -v '^@provision ' "$WORK/latest" | tail -n 20
    said hint | sed -n 's/^./  hint: &/p'
  } | tr -cd '\11\12\40-\176' >&2
}
