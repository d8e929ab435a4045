# shellcheck shell=sh disable=SC2154
# Changes to a running master. MASTER_CONFIG is its config folder; RESTART, if set, a line that restarts it.

# Its name sorts last, since the last file wins.
SIGNING_FILE=master.d/zz-provision-sign.conf

check_restart() {
  [ -z "$RESTART" ] || return 0
  if [ "$MASTER_CONFIG" != /etc/salt ] || ! service_defined salt-master; then
    fail master "provision does not know how to restart this master" "set master_restart to a command that does"
  fi
  [ "$(id -u)" = 0 ] || fail master "only root can restart the master" "run provision with sudo"
}

check_config_folder() {
  folder=$MASTER_CONFIG/master.d
  [ -d "$folder" ] || folder=$MASTER_CONFIG
  [ -w "$folder" ] || fail master "this user can't write to $folder" "run provision with sudo"
}

restart_master() {
  if [ -z "$RESTART" ]; then
    stop_service salt-master
    start_service salt-master
    return
  fi
  # A file, since a daemon that it starts would die of a closed pipe.
  said=$(mktemp)
  sh -c "$RESTART" >"$said" 2>&1 && status=0 || status=$?
  tail "$said"
  rm "$said"
  return "$status"
}

switch_signing_on() {
  mkdir -p "$MASTER_CONFIG/master.d"
  replace_file "$MASTER_CONFIG/$SIGNING_FILE" "$OUR_MARK
master_sign_pubkey: True
"
  flush "$MASTER_CONFIG"
}

switch_signing_off() {
  rm -f "$MASTER_CONFIG/$SIGNING_FILE" "$MASTER_CONFIG/$SIGNING_FILE.new" "$MASTER_CONFIG/$SIGNING_FILE.provision-new"
  flush "$MASTER_CONFIG/master.d"
}

restore_old_key() {
  for old in "$1"/*.provision-old; do
    [ -f "$old" ] || continue
    # mv refuses two names of one file, which is what these are until the key is replaced.
    cp -p "$old" "$old.copy"
    flush "$old.copy"
    mv -f "$old.copy" "${old%.provision-old}"
    rm -f "$old"
  done
  flush "$1"
}

discard_old_key() { rm -f "$1"/*.provision-old && flush "$1"; }
