# shellcheck shell=bash disable=SC2034
# Names that every lab script shares.
set -euo pipefail

LAB_BIN=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
LAB_CACHE=${PROVISION_LAB_CACHE:-/var/cache/provision-lab}
LAB=/run/lab # exists only inside `sandbox`
LAB_GATEWAY=10.77.0.1
SALT_VERSIONS=(3006.29 3007.16 3008.4)
EARLIER_RELEASE=3007.15 # of the middle line, for the benchmark
declare -A PYTHON_OF=([3006.29]=3.11 [3007.16]=3.10 [3008.4]=3.14)
SYSTEM_PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

die() {
  echo "lab: $*" >&2
  exit 1
}

need_root() { [ "$(id -u)" = 0 ] || die "the lab makes namespaces, so run this as root"; }

need_sandbox() { [ -n "${LAB_CGROUP:-}" ] || die "run this under tests/lab/bin/sandbox"; }

# Ends all that runs in a cgroup of ours, and removes it.
remove_cgroup() {
  [ -d "$1" ] || return 0
  echo 1 >"$1/cgroup.kill"
  local tries=0
  until grep -qx 'populated 0' "$1/cgroup.events" || ((++tries > 3000)); do sleep 0.02; done
  find "$1" -depth -type d -delete
}

# detach CGROUP LOG COMMAND...
detach() {
  mkdir -p "$1"
  # shellcheck disable=SC2016
  setsid --fork sh -c 'echo $$ >"$0/cgroup.procs" && exec "$@"' "$1" "${@:3}" </dev/null >>"$2" 2>&1
}

next_number() {
  # shellcheck disable=SC2016
  flock "$LAB/number" sh -c 'echo >>"$0" && wc -l <"$0"' "$LAB/number"
}

address_of() { echo "10.77.$(($1 / 250 + 1)).$(($1 % 250 + 1))"; }

# await SECONDS COMMAND...
await() {
  local deadline=$((SECONDS + $1))
  until "${@:2}" 2>/dev/null; do
    ((SECONDS < deadline)) || return 1
    sleep 0.05
  done
}

greets() { read -r -t 5 _ <"/dev/tcp/$1/22"; }

# name_machine ROOT NAME ADDRESS
name_machine() {
  echo "$2" >"$1/etc/hostname"
  printf '127.0.0.1 localhost\n%s %s\n' "$3" "$2" >"$1/etc/hosts"
  od -An -N16 -tx1 /dev/urandom | tr -d ' ' >"$1/etc/machine-id"
  [ ! -d "$1/etc/ssh" ] || ssh-keygen -q -t ed25519 -N '' -C '' -f "$1/etc/ssh/ssh_host_ed25519_key"
}

# enter_the_lab SCRIPT: outside the sandbox, builds all that is needed, and runs SCRIPT again inside it.
enter_the_lab() {
  [ -z "${LAB_CGROUP:-}" ] || return 0
  "$LAB_BIN/setup"
  cargo build --locked
  exec "$LAB_BIN/sandbox" "$1"
}

# become_admin_of MASTER FOLDER: this shell runs that master's commands, and the `provision` in FOLDER.
become_admin_of() {
  export HOME=$LAB/home PATH=$2:$LAB/masters/$1/salt:$PATH SALT_CONFIG_DIR=$LAB/masters/$1/etc/salt
  export PROVISION_SETTINGS=$HOME/settings PROVISION_STATE=$HOME/state PROVISION_CACHE=$HOME/cache
  mkdir -p "$PROVISION_SETTINGS"
  echo 'agent.mirror = "http://127.0.0.1:1/onedir"' >"$PROVISION_SETTINGS/provision.toml"
}

learn_host_key() {
  echo "$1 $("$LAB_BIN/host" exec "$1" cat /etc/ssh/ssh_host_ed25519_key.pub)" >>"$LAB/home/.ssh/known_hosts"
}
