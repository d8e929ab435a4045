# shellcheck shell=sh
# The minion's keys and config.

# What a running minion writes, so that an undo takes it away again.
expect_minion_files() {
  make_folder "$DROP_INS"
  make_folder "$PKI" 700
  expect /var/cache/salt /var/log/salt /var/run/salt "$MINION_CACHE" /var/run/salt/minion /var/run/salt/proxy \
    /var/cache/salt/proxy "/var/run/$SERVICE.pid" "$MINION_LOG" "$ID_FILE" "$DROP_INS/_schedule.conf" \
    "$PKI/minion_master.pub"
}

# Backs up the machine's old identity and clears it away, with the code and data of its old master. Grains stay.
take_over() {
  backup=$CONFIG/backup-$(date -u +%Y%m%dT%H%M%SZ)-$$
  make_folder "$CONFIG"
  expect "$backup"
  mkdir -m 700 "$backup"
  for path in "$MAIN_CONFIG" "$DROP_INS" "$ID_FILE" "$GRAINS" "$PKI" "$(service_file "$SERVICE")"; do
    ! exists "$path" || cp -Rp "$path" "$backup/$(echo "${path#"$CONFIG"/}" | sed 's|^/||; s|/|-|g')"
  done
  say backup "$backup"
  # First, so that an undo comes to them when they are empty.
  make_folder "$DROP_INS"
  make_folder "$PKI" 700
  foreign_config | while IFS= read -r file; do displace "$file"; done
  for path in "$DROP_INS/_schedule.conf" "$MINION_CACHE" "$PKI/master_sign.pub" "$PKI/minion_master.pub"; do
    displace "$path"
  done
}

put_key() {
  put_file "$PKI/minion.pem" 400 "$1"
  put_file "$PKI/minion.pub" 644 "$2"
}

# mint_key BITS: the private half never leaves the machine.
mint_key() {
  stage "$PKI/minion.pem"
  stage "$PKI/minion.pub"
  check mint "$1" "$PKI/minion.pem.provision-new" "$PKI/minion.pub.provision-new"
  flush "$PKI/minion.pem.provision-new" "$PKI/minion.pub.provision-new"
  swap_in "$PKI/minion.pem"
  swap_in "$PKI/minion.pub"
  say_file minted "$PKI/minion.pub"
}

check_key() { check key "$PKI"; }

# put_trust master_sign.pub|minion_master.pub KEY
put_trust() { put_file "$PKI/$1" 644 "$2"; }

# put_config ID TEXT: the config may hold secrets, so only the minion's user can read it.
put_config() {
  put_file "$DROP_IN" 600 "$2"
  put_file "$ID_FILE" 644 "$1"
}

# Keeps the grains that came from elsewhere, such as `grains.setval`.
put_grains() {
  if [ -s "$GRAINS" ]; then
    put_file "$RUN_FOLDER/grains" 600 "$1"
    merged=$(check grains "$GRAINS" "$APPLIED_GRAINS" "$RUN_FOLDER/grains") ||
      fail machine "can't read $GRAINS" "mend or remove that file"
    put_file "$GRAINS" 644 "$merged
"
  else
    put_file "$GRAINS" 644 "$1"
  fi
  put_file "$APPLIED_GRAINS" 644 "$1"
}

# check_config [OPTION...]: those must be ours too. Other people's files can override ours, so Salt itself is asked what the minion will use.
check_config() {
  if [ -n "$PROXY$(foreign_config)" ] || grep -q '^"*user"*:' "$DROP_IN"; then
    check config "$DROP_IN" "$PKI" "$PROXY" "$APPLIED_GRAINS" "$@" ||
      fail machine "Salt can't read the config in $CONFIG" "mend it, or use --takeover"
    open_log_folder
  fi
}

# Salt makes it as root, with no way in for another user, whom it then becomes.
open_log_folder() {
  grep -hs '^"*user"*:' "$MAIN_CONFIG" "$DROP_INS"/*.conf | grep -qvw root || return 0
  make_folder /var/log/salt 751
  case $(stat -L -c %u:%A /var/log/salt) in
    0:*-) will_undo closed /var/log/salt && chmod o+x /var/log/salt ;;
  esac
}

rotate_minion_log() { rotate_logs "$SERVICE" "$MINION_LOG"; }

# withdraw_jobs JID...: a busy minion keeps its jobs on disk, even over a restart.
withdraw_jobs() {
  for job in "$@"; do rm -f "$MINION_CACHE"/queues/*/job_queue/queued_*_"$job.p" "$MINION_CACHE"/job_queue/queued_*_"$job.p"; done
}

# A file that only this machine has, for a job to read back.
leave_nonce() {
  remove_nonce
  for folder in /run /var/run /etc; do [ ! -d $folder ] || break; done
  (umask 077 && printf %s "$2" >"$folder/provision-nonce-$1")
  # shellcheck disable=SC2012
  chown "$(ls -ldn "$PKI" | { read -r _ _ owner _ && echo "$owner"; })" "$folder/provision-nonce-$1"
  say path "$folder/provision-nonce-$1"
}

remove_nonce() { rm -f /run/provision-nonce-* /var/run/provision-nonce-* /etc/provision-nonce-*; }

mark_log() {
  mark=0
  [ ! -f "$MINION_LOG" ] || mark=$(wc -c <"$MINION_LOG")
  echo "$mark $(service_cursor "$SERVICE")" >"$RUN_FOLDER/log-mark"
}

# Whether the minion runs, and what it has logged since we started it.
diagnose() {
  read -r mark cursor <"$RUN_FOLDER/log-mark"
  logged=
  [ ! -f "$MINION_LOG" ] || logged=$(tail -c "+$((mark + 1))" "$MINION_LOG" | tail -n 12)
  if [ -z "$logged" ]; then
    logged=$(service_output "$SERVICE" "$cursor" | tail -n 12)
  else
    # Its last words may be on its standard error alone, where each line of the log starts with a bracket.
    logged=$({ printf '%s\n' "$logged" && service_output "$SERVICE" "$cursor" | grep -v -e '^\[' -e '^Start' | tail -n 4; } | tail -n 12)
  fi
  report_on "$SERVICE" "$logged"
}

# say_whole_log BYTES: the end of what the minion and its service have logged since we started it.
say_whole_log() {
  [ -f "$RUN_FOLDER/log-mark" ] || return 0
  read -r mark cursor <"$RUN_FOLDER/log-mark"
  {
    [ ! -f "$MINION_LOG" ] || tail -c "+$((mark + 1))" "$MINION_LOG"
    service_output "$SERVICE" "$cursor" | sed '/^\[/d'
  } | tail -c "$1" | say_all whole_log
}

# masters_sockets PUBLISH_PORT: only a minion that has signed in connects there. A proxy minion or a syndic beside it
# may do so too.
masters_sockets() (
  minion=$(daemon_pid "$SERVICE") || exit 0
  cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | grep -E "^ *[0-9]+: [0-9A-F:]+ [0-9A-F]+:$(printf %04X "$1") 01 " |
    while read -r _ _ _ _ _ _ _ _ _ socket _; do
      # shellcheck disable=SC2010
      ls -l "/proc/$minion/fd" 2>/dev/null | grep -oF "socket:[$socket]" || :
    done
)
