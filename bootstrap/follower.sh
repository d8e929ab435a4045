# shellcheck shell=sh disable=SC2154
# How a minion follows `master sign` with no SSH.
#
# A master that signs locks out a minion that does not verify, and the other way round. So a machine that is reached
# only over Salt can't be told to switch. It follows by itself: whenever its connection to the master is new or lost,
# it tries to sign in both ways, and has its minion use the one that works.

# post_follower PUBLISH_PORT CONFIG: that is provision's file as it is to be once the master signs.
post_follower() {
  foreign_config | while IFS= read -r file; do
    [ "$file" = "$MAIN_CONFIG" ] || [ "$(printf '%s\n' "$file" "$DROP_IN" | sort | head -n 1)" = "$file" ] ||
      ! grep -qE '^(verify_master_pubkey_sign|always_verify_signature)' "$file" ||
      fail machine "$file would keep the minion from verifying its master" "take those options out of it"
  done
  as_minion signs_in "$(verifying)" || fail machine "a trial sign-in fails on the machine" "see what it said, or add --via ssh"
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
      as_minion signs_in $way >/dev/null 2>&1 || continue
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
