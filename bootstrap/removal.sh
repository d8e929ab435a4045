# shellcheck shell=sh
# Takes a minion, or the agent, off the machine. Each step can be repeated.

# Removes those that are empty, and no package's.
remove_folders() {
  for folder in "$@"; do
    if [ -d "$folder" ] && [ -z "$(ls -A "$folder")" ] && ! packaged "$folder"; then rmdir "$folder" 2>/dev/null || :; fi
  done
}

# What a link leads to may hold more than the minion's.
empty_folder() { if [ -L "$1" ]; then rm "$1"; else rm -rf "${1:?}"/* "$1"/.[!.]*; fi; }

retire_minion() {
  [ -n "$PROXY" ] || dismiss_follower
  if [ -z "$PROXY" ] && [ -f "$LEAVE_SCRIPT" ]; then
    disable_service provision-leave
    forget_service provision-leave
    rm "$LEAVE_SCRIPT"
  fi
  kill_service "$SERVICE"
  disable_service "$SERVICE"
}

# erase_minion [purge]: for one that is retired.
erase_minion() {
  rm -f "$PKI/minion.pem" "$PKI/minion.pub" "$PKI/minion_master.pub" "$PKI/master_sign.pub"
  empty_folder "$PKI"
  empty_folder "$MINION_CACHE"
  rm -f "$DROP_IN" "$ID_FILE" "$DROP_INS/_schedule.conf"
  remove_our_grains
  forget_service "$SERVICE"
  [ "${1-}" != purge ] || purge_agent
  [ -z "$PROXY" ] || rm -f "$MINION_LOG"
  remove_folders "$PKI" "$MINION_CACHE" "$DROP_INS" "$CONFIG/proxy.d" "$CONFIG/pki/proxy" "$CONFIG/pki" "$CONFIG" /var/cache/salt
}

remove_our_grains() {
  if [ -f "$APPLIED_GRAINS" ] && theirs=$(check grains "$GRAINS" "$APPLIED_GRAINS" /dev/null) && [ -n "$theirs" ]; then
    if [ "$theirs" = '{}' ]; then rm -f "$GRAINS"; else replace_file "$(readlink -f "$GRAINS")" "$theirs
"; fi
  fi
  rm -f "$APPLIED_GRAINS"
}

purge_agent() {
  if packaged "$AGENT/salt-minion"; then
    say kept "it comes from a package"
    return 0
  elif [ ! -f "$AGENT/$AGENT_STAMP" ]; then
    if [ -n "$(installed_minion)" ]; then say kept "provision did not install it"; else clear_agents_traces; fi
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
    case $(readlink "$link") in "$AGENT"/*) rm -f "$link" 2>/dev/null || say stuck_link "$link" ;; esac
  done
  # The stamp goes last, so that a purge that was cut short can be repeated.
  rm -rf "${AGENT:?}"/* "$EXTENSIONS" "$MINION_LOG" "$MINION_LOG".[0-9].gz /var/run/salt/minion
  flush "$AGENT"
  rm -rf "$AGENT"
  clear_agents_traces
}

clear_agents_traces() {
  remove_folders "$AGENT" "${USUAL_AGENT%/*}" /var/log/salt /var/run/salt
  # relenv makes both at each start of the agent's Python.
  if rmdir "$ROOTS_HOME/.local/relenv" 2>/dev/null; then remove_folders "$ROOTS_HOME/.local"; fi
  rm -f "$AGENT_POINTER"
}
