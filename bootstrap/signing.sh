# shellcheck shell=sh disable=SC2154
# A minion's part in `master sign`.
#
# A master that signs locks out a minion that does not verify, and the other way round. So a machine that is reached
# only over Salt can't be told to switch. It follows by itself: whenever its connection to the master is new or lost,
# it tries to sign in both ways, and has its minion use the one that works.

FOLLOWER=/etc/.provision-follower
FOLLOWER_UNIT=/etc/systemd/system/provision-follower.service

# A minion that does not verify ignores this file, so it needs no restart and no undo list.
stage_signing_key() {
  replace_file "$PKI/master_sign.pub" "$1"
  relabel "$PKI/master_sign.pub"
}

unstage_signing_key() {
  [ -n "$PROXY" ] || dismiss_follower
  rm -f "$PKI/master_sign.pub.provision-new"
  [ "$(verifying)" = true ] || rm -f "$PKI/master_sign.pub"
  flush "$PKI"
}

verifying() { if grep -qsx 'verify_master_pubkey_sign: true' "$DROP_IN"; then echo true; else echo false; fi; }

# post_follower PUBLISH_PORT CONFIG: that is provision's file as it is to be once the master signs.
post_follower() {
  foreign_config | while IFS= read -r file; do
    [ "$file" = "$MAIN_CONFIG" ] || [ "$(printf '%s\n' "$file" "$DROP_IN" | sort | head -n 1)" = "$file" ] ||
      ! grep -qE '^(verify_master_pubkey_sign|always_verify_signature)' "$file" ||
      fail machine "$file would keep the minion from verifying its master" "take those options out of it"
  done
  check signs_in "$(verifying)" || fail machine "a trial sign-in fails on the machine" "see what it said, or add --via ssh"
  dismiss_follower
  mkdir -m 700 "$FOLLOWER"
  cp "$DESK/library" "$FOLLOWER/"
  echo "$1" >"$FOLLOWER/port"
  printf %s "$2" >"$FOLLOWER/config"
  printf '%s\n' "$OUR_MARK" '[Service]' 'Restart=on-failure' 'RestartSec=5' \
    "ExecStart=/bin/sh -c '. $FOLLOWER/library; follow_signing'" '[Install]' 'WantedBy=multi-user.target' >"$FOLLOWER_UNIT"
  relabel "$FOLLOWER_UNIT"
  systemctl -q enable --now "${FOLLOWER_UNIT##*/}"
  echo "$FOLLOWER/" | flush_disks
}

dismiss_follower() {
  [ -d "$FOLLOWER" ] || return 0
  systemctl -q disable --now "${FOLLOWER_UNIT##*/}" 2>/dev/null || :
  rm -rf "$FOLLOWER_UNIT" "$FOLLOWER"
  reload_services
}

follow_signing() {
  locate_agent "$AGENT"
  read -r port <"$FOLLOWER/port"
  known='' rest=2
  while sleep $rest; do
    [ ! -d "$RUN_FOLDER" ] || continue
    [ ! -e "$FOLLOWER/restart" ] || { stop_service "$SERVICE" && start_service "$SERVICE" && rm "$FOLLOWER/restart"; }
    sockets=$(masters_sockets "$port")
    [ -z "$sockets" ] || [ "$sockets" != "$known" ] || continue
    # Each trial costs the master a sign-in, and it may have thousands of minions.
    rest=$((rest < 16 ? rest + 2 : rest))
    for way in true false; do
      check signs_in $way >/dev/null 2>&1 || continue
      known=$sockets
      [ -z "$sockets" ] || rest=2
      # On a full disk, it is tried again.
      [ $way = "$(verifying)" ] || set_verifying $way || { known='' && rm -f "$FOLLOWER/restart"; }
      break
    done
  done
}

set_verifying() {
  source=$DROP_IN
  grep -qs '^verify_master_pubkey_sign:' "$source" || source=$FOLLOWER/config
  config=$(sed -E "s/^(verify_master_pubkey_sign|always_verify_signature):.*/\\1: $1/" "$source") || return
  touch "$FOLLOWER/restart" && mkdir -p "$DROP_INS" || return
  (umask 077 && replace_file "$DROP_IN" "$config
") || return
  relabel "$DROP_IN"
  rest=1
}
