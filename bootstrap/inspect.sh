# shellcheck shell=sh disable=SC2034
# Reports how a minion is set up, whoever did that. It writes nothing, and of the config it shows only the masters.

# read_command WORD...: sets $launcher, and the places of the config, if this command starts a minion.
read_command() {
  previous=
  for word in "$@"; do
    case $launcher:$previous:$word in
      :*:/*salt-minion | :*:/*salt-proxy) launcher=$word ;;
      ?*:-c:/* | ?*:--config-dir:/*) use_config "$word" ;;
      ?*:*:--config-dir=/*) use_config "${word#*=}" ;;
    esac
    previous=$word
  done
}

use_config() {
  [ -z "$PROXY" ] || return 0
  CONFIG=${1%/} MAIN_CONFIG=${1%/}/minion DROP_INS=${1%/}/minion.d DROP_IN=${1%/}/minion.d/provision.conf
}

# For a job, which descends from the minion, and is in its unit.
inspect_own_minion() {
  [ -z "${SALT_CONFIG_DIR-}" ] || use_config "$SALT_CONFIG_DIR"
  launcher='' process=$PPID
  set -f
  while [ -z "$launcher" ] && [ "${process:-0}" != 0 ]; do
    # shellcheck disable=SC2046
    read_command $(tr '\0' ' ' <"/proc/$process/cmdline")
    process=$(sed -n 's/^PPid:[[:space:]]*//p' "/proc/$process/status")
  done
  set +f
  unit=$(sed -n 's|.*/\([^/]*salt[^/]*\)\.service$|\1|p' /proc/self/cgroup | head -n 1)
  SERVICE=${unit:-$SERVICE}
  inspect
}

inspect() {
  locate_agent "$AGENT"
  [ -n "$launcher" ] || launcher=$(installed_minion)
  say boot "$(cat /proc/sys/kernel/random/boot_id)"
  say machine_id "$(head -c 32 /etc/machine-id)"
  for key in /etc/ssh/ssh_host_*_key.pub; do say_file host_key "$key"; done
  say init "$(init_system)"
  ! service_defined "$SERVICE" || [ "$(init_system)" = none ] || say service "$SERVICE"
  if service_masked "$SERVICE"; then say masked; elif service_enabled "$SERVICE"; then say enabled; fi
  inspect_install
  inspect_config
  say inspected
}

inspect_install() {
  real=$(readlink -f "$launcher") && [ -f "$real" ] || return 0
  if packaged "$real"; then
    say install package
  elif [ -x "${real%/*}/bin/python3" ]; then
    say install onedir
  else
    say install pip
  fi
}

# In the order in which Salt reads them.
config_files() { { foreign_config && { [ ! -f "$DROP_IN" ] || echo "$DROP_IN"; }; } | sort; }

inspect_config() {
  say main_config "$MAIN_CONFIG"
  [ ! -f "$DROP_IN" ] || say drop_in_digest "$(sha256sum <"$DROP_IN")"
  files=$(config_files)
  [ -n "$files" ] || return 0
  say config_digest "$(printf '%s\n' "$files" | while IFS= read -r file; do cat "$file"; done | sha256sum)"
  # The first line may have a byte order mark.
  count=0 start="^\($(printf '\357\273\277')\)\{0,1\}[\"']\{0,1\}master[\"']\{0,1\}[[:space:]]*:"
  printf '%s\n' "$files" | while IFS= read -r file; do
    line=$(sed -n "/$start/{=;q;}" "$file")
    [ -n "$line" ] || continue
    say master_file "$line $file"
    count=$((count + 1))
    # The lines of that key alone: the last line that began a key is in the hold space.
    sed -n -e '/^[[:space:]]*#/d' -e '/^[^][:space:]-]/h' -e x -e "/$start/{x;p;d;}" -e x "$file" | head -n 40 |
      say_lines "master_$count"
  done
}
