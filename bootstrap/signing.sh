# shellcheck shell=sh disable=SC2154
# A minion's part in `master sign`.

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

dismiss_follower() {
  [ -d "$FOLLOWER" ] || return 0
  systemctl -q disable --now "${FOLLOWER_UNIT##*/}" 2>/dev/null || :
  rm -rf "$FOLLOWER_UNIT" "$FOLLOWER"
  reload_services
}
