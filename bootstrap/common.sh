# shellcheck shell=sh disable=SC2034
# Places and helpers for the other scripts. Every script only defines functions; provision calls them.

PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH
LC_ALL=C
export PATH LC_ALL
umask 022
cd / || exit

USUAL_AGENT=/opt/saltstack/salt
AGENT=$USUAL_AGENT
AGENT_STAMP=.provision-agent
CONFIG=/etc/salt
AGENT_POINTER=$CONFIG/.provision-agent-folder
ROOTS_HOME=~root
EXTENSIONS=$CONFIG/.provision-extensions
LEAVE_SCRIPT=$CONFIG/provision-leave
PROXY=
SERVICE=salt-minion
MAIN_CONFIG=$CONFIG/minion
ID_FILE=$CONFIG/minion_id
DROP_INS=$CONFIG/minion.d
DROP_IN=$DROP_INS/provision.conf
GRAINS=$CONFIG/grains
APPLIED_GRAINS=$CONFIG/.provision-grains
PKI=$CONFIG/pki/minion
MINION_CACHE=/var/cache/salt/minion
MINION_LOG=/var/log/salt/minion

# use_proxy ID: from here on, "the minion" is that proxy minion. It shares no file with another.
use_proxy() {
  PROXY=$1
  SERVICE=salt-proxy@$1
  DROP_INS=$CONFIG/proxy.d/$1
  MAIN_CONFIG=$DROP_INS/none
  ID_FILE=$DROP_INS/minion_id
  DROP_IN=$DROP_INS/provision.conf
  GRAINS=$DROP_INS/grains
  APPLIED_GRAINS=$DROP_INS/.provision-grains
  PKI=$CONFIG/pki/proxy/$1
  MINION_CACHE=/var/cache/salt/proxy/$1
  MINION_LOG=/var/log/salt/proxy-$1
}

# locate_agent FOLDER: a first agent goes there. One of ours, or a package's, stays where it is.
locate_agent() {
  if [ -s "$AGENT_POINTER" ]; then
    read -r AGENT <"$AGENT_POINTER" || :
  elif [ "$1" != "$AGENT" ] && [ ! -e "$AGENT/$AGENT_STAMP" ] && ! { exists "$AGENT" && packaged "$AGENT"; }; then
    AGENT=$1
  fi
}

say() { printf '@provision %s %s\n' "$1" "${2-}"; }

# Sends standard input line by line under one key.
say_lines() {
  while IFS= read -r said || [ -n "$said" ]; do say "$1" "$said"; done
}

# The same for thousands of lines.
say_all() { sed "s/^/@provision $1 /" && echo; }

say_file() { [ ! -f "$2" ] || say_lines "$1" <"$2"; }

# fail CODE MESSAGE [HINT]
fail() {
  say error "$1"
  say message "$2"
  say hint "${3-}"
  exit 1
}

have() { command -v "$1" >/dev/null 2>&1; }

exists() { [ -e "$1" ] || [ -L "$1" ]; }

# Only reads the package database, so a held dpkg lock does not matter.
packaged() {
  { have dpkg-query && dpkg-query -S "$1"; } >/dev/null 2>&1 || { have rpm && rpm -qf "$1"; } >/dev/null 2>&1
}

# Sets $state and $started from /proc, whose second field may hold spaces.
read_process() {
  { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
  # shellcheck disable=SC2086
  set -- ${stat##*) }
  state=$1 started=${20}
  [ "$state" != Z ]
}

children_of() { grep -l "^PPid:[[:space:]]*$1\$" /proc/[0-9]*/status 2>/dev/null | sed 's|[^0-9]||g'; }

# Ends a process and all below it. It is stopped first, so that it starts no more.
kill_tree() (
  kill -STOP "$1" 2>/dev/null || exit 0
  for child in $(children_of "$1"); do kill_tree "$child"; done
  kill -KILL "$1" 2>/dev/null || :
)

pause() { sleep 0.1 2>/dev/null || sleep 1; }

# Prints the salt-minion that this machine runs, if it has one.
installed_minion() {
  for launcher in "$AGENT/salt-minion" /usr/bin/salt-minion /usr/local/bin/salt-minion; do
    if [ -x "$launcher" ]; then
      echo "$launcher"
      return
    fi
  done
}

# Config files that somebody else wrote, and that set something.
foreign_config() {
  for file in "$MAIN_CONFIG" "$DROP_INS"/*.conf; do
    case $file in "$DROP_IN" | */_schedule.conf) continue ;; esac
    if [ -f "$file" ] && grep -q '^[[:space:]]*[^#[:space:]]' "$file"; then echo "$file"; fi
  done
}
