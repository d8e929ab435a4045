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

# A minion that does not verify ignores this file, so it needs no restart and no undo list.
stage_signing_key() {
  printf %s "$1" >"$PKI/master_sign.pub.provision-new"
  mv "$PKI/master_sign.pub.provision-new" "$PKI/master_sign.pub"
  relabel "$PKI/master_sign.pub"
}

unstage_signing_key() {
  rm -f "$PKI/master_sign.pub.provision-new"
  ! grep -qx 'verify_master_pubkey_sign: false' "$DROP_IN" || rm -f "$PKI/master_sign.pub"
}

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

# Other people's files can override ours, so Salt itself is asked what the minion will use.
check_config() {
  if [ -n "$PROXY$(foreign_config)" ] || grep -q '^"*user"*:' "$DROP_IN"; then
    check config "$DROP_IN" "$PKI" "$PROXY" "$APPLIED_GRAINS" ||
      fail machine "Salt can't read the config in $CONFIG" "mend it, or use --takeover"
  fi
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
  ! service_running "$SERVICE" || say running
  read -r mark cursor <"$RUN_FOLDER/log-mark"
  if [ -f "$MINION_LOG" ] && [ "$(wc -c <"$MINION_LOG")" -gt "$mark" ]; then
    tail -c "+$((mark + 1))" "$MINION_LOG" | tail -n 12 | say_lines log
  else
    service_output "$SERVICE" "$cursor" | tail -n 12 | say_lines log
  fi
}

# remove_minion [purge]
remove_minion() {
  kill_service "$SERVICE"
  disable_service "$SERVICE"
  rm -rf "$PKI" "$DROP_IN" "$ID_FILE" "$DROP_INS/_schedule.conf" "$MINION_CACHE"
  remove_our_grains
  forget_service "$SERVICE"
  [ "${1-}" != purge ] || purge_agent
  [ -z "$PROXY" ] || rm -f "$MINION_LOG"
  rmdir "$DROP_INS" "$CONFIG/proxy.d" "$CONFIG/pki/proxy" "$CONFIG/pki" "$CONFIG" /var/cache/salt 2>/dev/null || :
}

remove_our_grains() {
  if [ -f "$APPLIED_GRAINS" ] && theirs=$(check grains "$GRAINS" "$APPLIED_GRAINS" /dev/null); then
    if [ "$theirs" = '{}' ]; then rm -f "$GRAINS"; else printf '%s\n' "$theirs" >"$GRAINS"; fi
  fi
  rm -f "$APPLIED_GRAINS"
}

purge_agent() {
  if [ ! -f "$AGENT/$AGENT_STAMP" ] || packaged "$AGENT/salt-minion"; then
    [ -z "$(installed_minion)" ] || say kept "provision did not install it"
    return 0
  fi
  if service_defined salt-master; then
    say kept "a master on the machine runs from it"
    return 0
  fi
  if ls /etc/systemd/system/salt-proxy@?*.service >/dev/null 2>&1 || { [ -n "$PROXY" ] && service_defined salt-minion; }; then
    say kept "other minions on the machine run from it"
    return 0
  fi
  for link in /usr/bin/salt* /usr/local/bin/salt*; do
    case $(readlink "$link") in "$AGENT"/*) rm "$link" ;; esac
  done
  # The stamp goes last, so that a purge that was cut short can be repeated.
  rm -rf "${AGENT:?}"/*
  rm -rf "$AGENT" "$EXTENSIONS" "$MINION_LOG" /var/run/salt/minion
  rmdir "${AGENT%/*}" /var/log/salt /var/run/salt 2>/dev/null || :
}
