# shellcheck shell=sh disable=SC2154
# The machine's side of a join. Each reply of the service is calls to the other scripts, and `next STEP`; what
# they print goes back to it. $t is the token, and $URL and $PIN are the service's address and key.

WORK=/run/provision-join.$$
WAITING_KEY=$RUN_FOLDER/minion

# fetch PATH CURL_OPTION...: the pin stands in for a certificate. The token is in no process's arguments.
fetch() {
  route=$1
  shift
  printf 'Authorization: Bearer %s\n' "$t" |
    curl -q -gsSk --pinnedpubkey "$PIN" -H @- -H Expect: --connect-timeout 10 "$@" "$URL/v1/$route"
}

# ask STEP SECONDS: gets the next orders, and goes on trying for SECONDS.
ask() {
  last_try=$(($(date +%s) + $2))
  cat "$WORK/earlier" "$WORK/latest" >"$WORK/report"
  while :; do
    : >"$WORK/orders"
    answer=$(fetch "$1" -m 90 --data-binary "@$WORK/report" -o "$WORK/orders" -w '%{http_code}' 2>"$WORK/trouble")
    case $?-$answer in
      90-*) echo 'fail bad_token "the service has another key than the one in this line" "ask for a new line"' >"$WORK/orders" ;;
      0-408 | 0-429 | 0-503 | [!0]*) : >"$WORK/orders" ;;
    esac
    [ ! -s "$WORK/orders" ] || return 0
    [ "$(date +%s)" -lt "$last_try" ] || break
    sleep 2
  done
  # shellcheck disable=SC2016
  echo 'cat "$WORK/trouble"; fail busy "$URL is busy or out of reach" "try again; its audit log may say why"' >"$WORK/orders"
}

next() { say next "$1"; }

# want_agent_in FOLDER: for this and all later orders.
want_agent_in() {
  echo "$1" >"$WORK/folder"
  locate_agent "$1"
  say told_folder
}

introduce() {
  probe
  say run "$RUN"
  say name "$1"
  say host_name "$(uname -n)"
  next offer
}

# fetch_agent PATH ARGUMENT...: the arguments are those of receive_agent.
fetch_agent() {
  agent_route=$1
  shift
  for tries_left in 5 4 3 2 1 0; do
    rm -f "$WORK/fetched"
    set +e
    { fetch "$agent_route" -f --speed-limit 1 --speed-time 60 && : >"$WORK/fetched"; } |
      (set -e && receive_agent "$@") >"$WORK/received" 2>&1
    received=$?
    set -e
    [ $received != 0 ] || return 0
    if [ -e "$WORK/fetched" ]; then cat "$WORK/received" && exit 1; fi
    [ $tries_left = 0 ] || sleep 10
  done
  fail busy "the agent could not be fetched from $URL" "try again"
}

mint_waiting_key() {
  check mint "$1" "$WAITING_KEY.pem" "$WAITING_KEY.pub"
  say_file minted "$WAITING_KEY.pub"
}

put_waiting_key() {
  put_key "$(cat "$WAITING_KEY.pem")
" "$(cat "$WAITING_KEY.pub")
"
}

said() { sed -n "s/^@provision $1 //p" "$WORK/latest" | tail -n 1; }

# give_up STATUS: stops the minion, hands its key back, and restores the machine.
give_up() {
  trap '' HUP INT TERM
  (halt_run "$RUN") >/dev/null 2>&1
  if [ -n "$claimed" ]; then
    (say_whole_log 60000) >>"$WORK/latest" 2>/dev/null
    ask abandon 20
  fi
  (set -e && locate_agent "$(cat "$WORK/folder")" && remove_nonce && undo_run "$RUN") >"$WORK/latest" 2>&1
  complain
  exit "$1"
}

complain() {
  {
    said message | sed 's/^/error: /'
    grep -v '^@provision ' "$WORK/latest" | tail -n 20
    said hint | sed -n 's/^./  hint: &/p'
  } | tr -cd '\11\12\40-\176' >&2
}

# The machine has joined by now, so nothing here is undone.
await_states() {
  trap 'exit 130' HUP INT TERM
  cat "$WORK/latest" >>"$WORK/earlier"
  until [ -n "$(said applied)" ]; do
    ask states 300
    # shellcheck disable=SC1091
    (trap - EXIT && . "$WORK/orders") </dev/null >"$WORK/latest" 2>&1 || { complain && exit 4; }
  done
  said applied
}

# join [NAME]
join() {
  if [ "$(id -u)" != 0 ]; then
    printf '%s\n' 'error: only root can join this machine' '  hint: put sudo before the sh in the line' >&2
    exit 1
  fi
  mkdir -p /run && rm -rf "$WORK" && mkdir -m 700 "$WORK" || exit 1
  trap 'rm -rf "$WORK"' EXIT
  trap 'give_up 130' HUP INT TERM
  read -r RUN </proc/sys/kernel/random/uuid
  claimed=
  : >"$WORK/earlier"
  echo "$AGENT" >"$WORK/folder"
  # shellcheck disable=SC2016
  echo 'introduce "${1-}"' >"$WORK/orders"
  while :; do
    # A file, since a daemon would hold a pipe open. Not in a condition, where the shell ignores `set -e`.
    # shellcheck disable=SC1091
    (
      trap - EXIT
      set -e
      locate_agent "$(cat "$WORK/folder")"
      . "$WORK/orders"
    ) </dev/null >"$WORK/latest" 2>&1
    status=$?
    step=$(said next)
    if [ $status != 0 ]; then
      case $(said error) in busy) status=75 ;; bad_digest | bad_token) status=3 ;; esac
      complain
      give_up $status
    fi
    [ -n "$step" ] || break
    [ "$step" != claim ] || claimed=yes
    ask "$step" 300
    [ "$step" = proof ] || cat "$WORK/latest" >>"$WORK/earlier"
  done
  if [ -z "$(said joined)" ]; then give_up 1; fi
  said joined
  [ -z "$(said ticket)" ] || await_states
  exit 0
}
