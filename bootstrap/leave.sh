# shellcheck shell=sh disable=SC2154
# A machine that has joined has its own key revoked.

# prepare_to_leave SCRIPT UNIT: the script gets this join's address and key of the service.
prepare_to_leave() {
  put_file "$LEAVE_SCRIPT" 700 "#!/bin/sh
URL='$URL' PIN='$PIN'
$1"
  if [ "$(init_system)" = systemd ]; then
    will_undo defined provision-leave
    put_file "$(service_file provision-leave)" 644 "$2"
    # An undo stops what a run has started, and this must outlast a later run that fails.
    if service_running provision-leave; then enable_service provision-leave; else launch_service provision-leave; fi
  fi
}

# The minion is killed before it asks to be let in again. During a shutdown, to wait for its unit is to wait for this one.
forget_minion() {
  if [ "$(init_system)" = systemd ]; then
    systemctl stop --no-block "$SERVICE"
    systemctl kill --signal=KILL "$SERVICE"
    systemctl -q --no-reload disable "$SERVICE" provision-leave
    rm -f "$(service_file provision-leave)"
  else
    kill_service "$SERVICE"
    disable_service "$SERVICE"
  fi
  rm -f "$PKI/minion.pem" "$PKI/minion.pub" "$DROP_IN" "$ID_FILE" "$LEAVE_SCRIPT"
}

leave() {
  begin_work
  locate_agent "$AGENT"
  read -r word </proc/sys/kernel/random/uuid
  read -r value </proc/sys/kernel/random/uuid
  {
    say name "$(cat "$ID_FILE" 2>/dev/null)"
    say_who leave "$word"
    leave_nonce "$(echo "$word" | tr -d -)" "nonce-$value"
    say nonce "nonce-$value"
  } >"$WORK/report"
  post leave 45 "$WORK/report" "$WORK/orders"
  # shellcheck disable=SC1091
  (trap - EXIT && . "$WORK/orders") </dev/null >"$WORK/latest" 2>&1
  status=$?
  remove_nonce
  if [ $status = 0 ]; then said left; else complain; fi
  [ "$(said error)" != busy ] || status=75
  exit $status
}
