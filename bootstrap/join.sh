# shellcheck shell=sh disable=SC2154
# The machine's side of a join. Each reply of the service is calls to the other scripts, and `next STEP`; what
# they print goes back to it. $t is the token, if there is one, and $URL and $PIN are the service's address and key.

WAITING_KEY=$RUN_FOLDER/minion

# ask STEP SECONDS: gets the next orders.
ask() {
  cat "$WORK/earlier" "$WORK/latest" >"$WORK/report"
  post "$1" "$2" "$WORK/report" "$WORK/orders"
}

next() { say next "$1"; }

# want_agent_in FOLDER: for this and all later orders.
want_agent_in() {
  echo "$1" >"$WORK/folder"
  locate_agent "$1"
  say told_folder
}

introduce() {
  [ -n "$t" ] || attest "$PKI/minion.pub"
  probe
  say_who join "$RUN"
  say name "$1"
  say host_name "$(uname -n)"
  for key in /etc/ssh/ssh_host_*_key.pub; do say_file host_key "$key"; done
  ip -o address show scope global 2>/dev/null | sed -n 's|.* inet6* \([^/ ]*\).*|\1|p' | head -n 16 | say_lines address
  [ ! -f "$LEAVE_SCRIPT" ] || say leaves
  next offer
}

# download PATH WHAT FUNCTION ARGUMENT...: the function reads it, once it has said `send`.
download() {
  source_route=$1 what=$2
  shift 2
  for tries_left in 5 4 3 2 1 0; do
    rm -f "$WORK/fetched"
    set +e
    { fetch "$source_route" -f --speed-limit 1 --speed-time 60 && : >"$WORK/fetched"; } |
      (set -e && "$@") >"$WORK/received" 2>&1
    received=$?
    set -e
    [ $received != 0 ] || return 0
    if [ -e "$WORK/fetched" ] || ! grep -q '^@provision send' "$WORK/received"; then cat "$WORK/received" && exit 1; fi
    [ $tries_left = 0 ] || sleep 10
  done
  fail busy "$what could not be fetched from $URL" "try again"
}

# act NAME run_line|run_states TEXT: only the service can keep secrets out of what a failed line has printed.
act() {
  "$2" "$3" >"$WORK/acted"
  [ "$line_status" != 0 ] || return 0
  say action "$1"
  head -c 150000 "$WORK/acted" && echo
  next failed
  exit 0
}

# note KEY: says it in this report and in all later ones.
note() { say "$1" >>"$WORK/earlier"; }

# afterwards ORDERS: for when a reboot can no longer undo the join.
afterwards() { printf %s "$1" >"$WORK/afterwards"; }

# try_line NAME TEXT
try_line() {
  run_line "$2" >/dev/null
  [ "$line_status" = 0 ] || printf 'warning: %s ended with status %s\n' "$1" "$line_status" >&2
}

mint_waiting_key() {
  check mint "$1" "$WAITING_KEY.pem" "$WAITING_KEY.pub"
  [ -n "$t" ] || attest "$WAITING_KEY.pub"
  say_file minted "$WAITING_KEY.pub"
}

put_waiting_key() {
  put_key "$(cat "$WAITING_KEY.pem")
" "$(cat "$WAITING_KEY.pub")
"
}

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

await_states() {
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
  begin_work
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
      case $(said error) in busy) status=75 ;; bad_digest | bad_token | bad_proof) status=3 ;; esac
      complain
      give_up $status
    fi
    [ -n "$step" ] || break
    [ "$step" != claim ] || claimed=yes
    ask "$step" 300
    case $step in proof | failed) ;; *) cat "$WORK/latest" >>"$WORK/earlier" ;; esac
  done
  if [ -z "$(said joined)" ]; then give_up 1; fi
  # The machine has joined by now, so nothing from here on is undone.
  trap 'exit 130' HUP INT TERM
  said joined
  # shellcheck disable=SC1091
  [ ! -f "$WORK/afterwards" ] || (trap - EXIT && . "$WORK/afterwards") </dev/null
  [ -z "$(said ticket)" ] || await_states
  exit 0
}
