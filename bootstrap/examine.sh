# shellcheck shell=sh disable=SC2154
# Looks for whatever keeps a minion from answering. It writes nothing, and comes after `inspect`.

unit_property() { systemctl show -p "$1" "$SERVICE" | sed -n "1s/^$1=//p"; }

# For a root shell, which knows the minion only by its service.
inspect_service() {
  launcher='' HOME=$ROOTS_HOME
  if [ "$(init_system)" = systemd ]; then
    if [ -z "$PROXY" ] && ! service_defined "$SERVICE" && ! service_masked "$SERVICE"; then
      unit=$(systemctl list-unit-files --no-legend '*salt-minion*.service' | sed -n '1s/\.service .*//p')
      SERVICE=${unit:-$SERVICE}
    fi
    set -f
    # shellcheck disable=SC2046
    read_command $(unit_property ExecStart | sed 's/.*argv\[\]=//; s/ ;.*//')
    set +f
    # Root must not run a Python that is another user's.
    case $(unit_property User) in '' | root | 0) ;; *) say foreign_user && foreign_user=yes ;; esac
  elif pid=$(daemon_pid "$SERVICE") && [ "$(stat -c %u "/proc/$pid")" = 0 ]; then
    set -f
    # shellcheck disable=SC2046
    read_command $(tr '\0' ' ' <"/proc/$pid/cmdline")
    set +f
  fi
  inspect
}

# examine PYTHON_TEXT PUBLISH_PORT
examine() {
  say time "$(date +%s)"
  examine_service
  for folder in "$CONFIG" "$MINION_CACHE" "${MINION_LOG%/*}" /var/run /tmp; do examine_disk "$folder"; done
  [ -n "${foreign_user-}" ] || examine_salt "$@"
  say examined
}

examine_service() {
  if service_running "$SERVICE" || daemon_pid "$SERVICE" >/dev/null; then say running; fi
  [ "$(init_system)" = systemd ] || return 0
  case $(unit_property SubState):$(unit_property Result) in
    auto-restart* | failed:start-limit*) say crashing ;;
    dead:* | :*) ;;
    *)
      # The count of restarts may be from long ago.
      read -r uptime _ </proc/uptime
      since=$(unit_property ActiveEnterTimestampMonotonic)
      age=$((${uptime%.*} - ${since:-0} / 1000000))
      if keeps_exiting "$SERVICE" && [ "$age" -lt 120 ]; then say crashing; fi
      ;;
  esac
}

# A file system that counts no inodes has none to run out of.
examine_disk() (
  folder=$1
  while [ ! -d "${folder:-/}" ]; do folder=${folder%/*}; done
  df -Pk "${folder:-/}" | { read -r _ && read -r _ _ _ free _ mount && [ "$free" -lt 1024 ] && say no_space "$mount"; }
  df -Pi "${folder:-/}" | { read -r _ && read -r _ all _ free _ mount && [ "$all" -gt 0 ] && [ "$free" = 0 ] && say no_inodes "$mount"; }
)

examine_salt() {
  [ -n "$launcher" ] || { say no_salt && return; }
  python=$(python_of "$launcher")
  # relenv would make a folder in the home. An empty file runs as a script that does nothing, so no status will do.
  if [ "$(RELENV_DATA=/ "$python" -B -c 'import salt.minion; print("loads")')" != loads ]; then
    say wont_load "$launcher"
    return
  fi
  RELENV_DATA=/ "$python" -B -c "$1" "$CONFIG" "$PROXY" "$2" "$(printf '%s\n' "$MAIN_CONFIG" "$DROP_INS"/*.conf)"
}
