# shellcheck shell=sh disable=SC2154
# A master holds one key for an id, and provision may die just before or just after it swaps that. So a machine that is
# rekeyed over Salt keeps both keys until the run is settled, and runs with whichever lets it in.

# In seconds: how long the minion may be without its master before it gets the other key.
FIRST_GRACE=30
LONGEST_GRACE=600

# mint_waiting_key BITS PUBLISH_PORT
mint_waiting_key() {
  check mint "$1" "$POST/new.pem" "$POST/new.pub"
  echo "$2" >"$POST/port"
  cp "$PKI/minion.pub" "$POST/old.pub"
  cp "$PKI/minion.pem" "$POST/old.pem"
  flush "$POST"/* "$POST"
  say_file minted "$POST/new.pub"
}

put_waiting_key() {
  put_key "$(cat "$POST/new.pem")
" "$(cat "$POST/new.pub")
"
}

uses_key() { [ "$(cat "$POST/$1.pem")" = "$(cat "$PKI/minion.pem" 2>/dev/null)" ]; }

has_spare_key() { [ -s "$POST/old.pem" ]; }

# use_key old|new: both halves are on the disk before the minion loses its own.
use_key() {
  for half in pub pem; do
    cp -p "$PKI/minion.$half" "$PKI/minion.$half.provision-new" || return
    cat "$POST/$1.$half" >"$PKI/minion.$half.provision-new" || return
    flush "$PKI/minion.$half.provision-new"
  done
  kill_service "$SERVICE"
  for half in pub pem; do mv "$PKI/minion.$half.provision-new" "$PKI/minion.$half"; done
  flush "$PKI"
  start_service "$SERVICE"
}

hears_master() { read -r port <"$POST/port" && [ -n "$(masters_sockets "$port")" ]; }

renew_grace() { connected=$now grace=$FIRST_GRACE; }

follow_master() {
  if uses_key old; then other=new; elif uses_key new; then other=old; else other=; fi
  if [ -z "$other" ]; then
    # Somebody has given it a third key, or removed it.
    rm -f "$POST"/*.pem
  elif hears_master; then
    renew_grace
  elif [ $((now - connected)) -ge "$grace" ] && ! service_masked "$SERVICE"; then
    use_key $other
    connected=$now grace=$((grace * 5 / 4 > LONGEST_GRACE ? LONGEST_GRACE : grace * 5 / 4))
  fi
  sleep 1
}
