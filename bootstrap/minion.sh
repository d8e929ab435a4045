# shellcheck shell=sh
# The minion's keys and config.

# What a running minion writes, so that an undo takes it away again.
expect_minion_files() {
  make_folder "$CONFIG/minion.d"
  make_folder "$PKI" 700
  for path in /var/cache/salt /var/log/salt /var/run/salt /var/cache/salt/minion /var/run/salt/minion \
    /var/run/salt-minion.pid "$MINION_LOG" "$CONFIG/minion_id" "$CONFIG/minion.d/_schedule.conf" \
    "$PKI/minion_master.pub"; do
    expect "$path"
  done
}

# Backs up the machine's old identity and clears it away, with the code and data of its old master.
take_over() {
  backup=$CONFIG/backup-$(date -u +%Y%m%dT%H%M%SZ)-$$
  make_folder "$CONFIG"
  expect "$backup"
  mkdir -m 700 "$backup"
  for name in minion minion.d minion_id grains pki/minion; do
    ! exists "$CONFIG/$name" || cp -Rp "$CONFIG/$name" "$backup/$(echo $name | tr / -)"
  done
  say backup "$backup"
  foreign_config | while IFS= read -r file; do displace "$file"; done
  for path in "$CONFIG/minion.d/_schedule.conf" "$CONFIG/grains" "$APPLIED_GRAINS" /var/cache/salt/minion \
    "$PKI/master_sign.pub" "$PKI/minion_master.pub"; do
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
  put_file "$CONFIG/minion_id" 644 "$1"
}

# Keeps the grains that came from elsewhere, such as `grains.setval`.
put_grains() {
  if [ -s "$CONFIG/grains" ]; then
    put_file "$RUN_FOLDER/grains" 600 "$1"
    merged=$(check grains "$CONFIG/grains" "$APPLIED_GRAINS" "$RUN_FOLDER/grains") ||
      fail machine "can't read $CONFIG/grains" "mend or remove that file"
    put_file "$CONFIG/grains" 644 "$merged
"
  else
    put_file "$CONFIG/grains" 644 "$1"
  fi
  put_file "$APPLIED_GRAINS" 644 "$1"
}

# Other people's files can override ours, so Salt itself is asked what the minion will use.
check_config() {
  if [ -n "$(foreign_config)" ] || grep -q '^"*user"*:' "$DROP_IN"; then
    check config "$CONFIG/minion" "$DROP_IN" || fail machine "Salt can't read the config in $CONFIG" "mend it, or use --takeover"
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
  echo "$mark $(service_cursor salt-minion)" >"$RUN_FOLDER/log-mark"
}

# Whether the minion runs, and what it has logged since we started it.
diagnose() {
  ! service_running salt-minion || say running
  read -r mark cursor <"$RUN_FOLDER/log-mark"
  if [ -f "$MINION_LOG" ] && [ "$(wc -c <"$MINION_LOG")" -gt "$mark" ]; then
    tail -c "+$((mark + 1))" "$MINION_LOG" | tail -n 12 | say_lines log
  else
    service_output salt-minion "$cursor" | tail -n 12 | say_lines log
  fi
}

# remove_minion [purge]
remove_minion() {
  kill_service salt-minion
  disable_service salt-minion
  rm -rf "$PKI" "$DROP_IN" "$CONFIG/minion_id" "$CONFIG/minion.d/_schedule.conf" /var/cache/salt/minion
  remove_our_grains
  forget_service salt-minion
  [ "${1-}" != purge ] || purge_agent
  rmdir "$CONFIG/minion.d" "$CONFIG/pki" "$CONFIG" /var/cache/salt 2>/dev/null || :
}

remove_our_grains() {
  if [ -f "$APPLIED_GRAINS" ] && theirs=$(check grains "$CONFIG/grains" "$APPLIED_GRAINS" /dev/null); then
    if [ "$theirs" = '{}' ]; then rm -f "$CONFIG/grains"; else printf '%s\n' "$theirs" >"$CONFIG/grains"; fi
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
  for link in /usr/bin/salt* /usr/local/bin/salt*; do
    case $(readlink "$link") in "$AGENT"/*) rm "$link" ;; esac
  done
  # The stamp goes last, so that a purge that was cut short can be repeated.
  rm -rf "${AGENT:?}"/*
  rm -rf "$AGENT" "$MINION_LOG" /var/run/salt/minion
  rmdir "${AGENT%/*}" /var/log/salt /var/run/salt 2>/dev/null || :
}
