# shellcheck shell=sh disable=SC2154
# Makes a run's changes undoable, even after a kill or a reboot.
#
# $RUN_FOLDER exists while a run is unsettled, and is the machine's lock. Its `undo` file gets a line
# before each change. What a change displaces waits beside it as PATH.provision-old until the commit.
# The lock goes only when all else is on the disk, and no call returns before that is on the disk too.

RUN_FOLDER=/etc/.provision-run

own_run() {
  read_process $$
  read -r boot </proc/sys/kernel/random/boot_id
  echo "$1 $$ $started $boot" >"$RUN_FOLDER/owner.new" || return
  flush "$RUN_FOLDER/owner.new"
  mv "$RUN_FOLDER/owner.new" "$RUN_FOLDER/owner"
}

# Sets $owner_run and $owner_pid, and succeeds if the shell that owns the run still lives.
owner_lives() {
  owner_run='' owner_boot=''
  read -r boot </proc/sys/kernel/random/boot_id
  { read -r owner_run owner_pid owner_started owner_boot <"$RUN_FOLDER/owner"; } 2>/dev/null || return 1
  [ "$boot" = "$owner_boot" ] && read_process "$owner_pid" && [ "$started" = "$owner_started" ]
}

probe_unsettled_run() {
  [ -d "$RUN_FOLDER" ] || return 0
  [ -f "$RUN_FOLDER/owner" ] || sleep 1
  if owner_lives; then say unsettled live; else say unsettled dead; fi
  say unsettled_run "$owner_run"
  [ ! -e "$RUN_FOLDER/committed" ] || return 0
  started_services | while read -r service; do ! service_running "$service" </dev/null || say unsettled_serves; done
}

started_services() { [ ! -f "$RUN_FOLDER/undo" ] || sed -n 's/^started //p' "$RUN_FOLDER/undo"; }

fail_busy() { fail busy "another run of provision is changing this machine" "wait for it to end, then try again"; }

lock_machine() {
  mkdir -m 700 "$RUN_FOLDER" 2>/dev/null || {
    [ -d "$RUN_FOLDER" ] || fail machine "can't write to /etc"
    fail_busy
  }
  own_run "$1"
  : >"$RUN_FOLDER/began"
  : >"$RUN_FOLDER/undo"
  flush "$RUN_FOLDER" /etc
}

unlock_machine() {
  rm -f "$RUN_FOLDER/undo"
  rm -rf "$RUN_FOLDER"
  flush /etc
}

# begin_removal RUN: it has nothing to undo, and holds the lock for this one call.
begin_removal() {
  lock_machine "$1"
  trap 'rm -rf "$RUN_FOLDER"' EXIT
}

end_removal() {
  printf '%s\n' "$RUN_FOLDER" "$PKI" "$DROP_IN" "$AGENT" "$MINION_CACHE" /usr/bin/ /usr/local/bin/ | flush_disks
  trap - EXIT
  unlock_machine
}

# begin_run RUN PUBLIC_KEY: the key is the one that the probe saw, in case another run came between.
begin_run() {
  lock_machine "$1"
  [ "$(tr -d '[:space:]' 2>/dev/null <"$PKI/minion.pub")" = "$(printf %s "$2" | tr -d '[:space:]')" ] || fail_busy
}

# Succeeds if the unsettled run is RUN, having ended any shell that still works on it.
resume_run() {
  [ -d "$RUN_FOLDER" ] || return 1
  if owner_lives && [ "$owner_run" = "$1" ] && [ "$owner_pid" != $$ ]; then kill_tree "$owner_pid"; fi
  [ "${owner_run:-$1}" = "$1" ] || return 1
  [ "$owner_boot" = "$boot" ] || { : >"$RUN_FOLDER/rebooted" && flush "$RUN_FOLDER"; }
  own_run "$1"
}

flush_run() { { echo "$RUN_FOLDER" && sed -n 's|^[a-z]* /|/|p' "$RUN_FOLDER/undo"; } | flush_disks; }

# Must return before the run is recorded as proved.
secure_run() {
  flush_run
  : >"$RUN_FOLDER/secured"
  flush "$RUN_FOLDER"
}

will_undo() {
  # Not echo, which in dash reads a backslash in a file's name as an escape.
  printf '%s %s\n' "$1" "$2" >>"$RUN_FOLDER/undo"
  flush "$RUN_FOLDER/undo"
}

# is_noted ACTION SUBJECT: with no new process, since a run asks this dozens of times.
is_noted() {
  while IFS= read -r noted; do [ "$noted" != "$1 $2" ] || return 0; done <"$RUN_FOLDER/undo"
  return 1
}

# expect PATH...: notes that each, if it appears from now on, is this run's doing.
expect() {
  for expected in "$@"; do
    exists "$expected" || is_noted moved "$expected" || is_noted made "$expected" ||
      printf 'made %s\n' "$expected" >>"$RUN_FOLDER/undo"
  done
  flush "$RUN_FOLDER/undo"
}

# make_folder PATH [MODE]
make_folder() (
  [ ! -d "$1" ] || exit 0
  [ -z "${1%/*}" ] || make_folder "${1%/*}"
  will_undo folder "$1"
  mkdir -m "${2:-755}" "$1"
)

# Clears PATH for something new, keeping what was there.
displace() {
  if ! exists "$1"; then
    expect "$1"
  elif is_noted made "$1" || is_noted moved "$1"; then
    rm -rf "$1"
  else
    rm -rf "$1.provision-old"
    will_undo moved "$1"
    mv "$1" "$1.provision-old"
  fi
}

# Clears the place where the next PATH is made.
stage() {
  is_noted made "$1.provision-new" || will_undo made "$1.provision-new"
  ! exists "$1.provision-new" || rm -rf "$1.provision-new"
}

swap_in() {
  displace "$1"
  mv "$1.provision-new" "$1"
  relabel "$1"
}

# put_file PATH MODE TEXT: the file is root's alone until it is whole.
put_file() {
  make_folder "${1%/*}"
  stage "$1"
  (umask 077 && printf %s "$3" >"$1.provision-new")
  chmod "$2" "$1.provision-new"
  flush "$1.provision-new"
  swap_in "$1"
}

put_link() {
  [ "$(readlink "$1")" != "$2" ] || return 0
  make_folder "${1%/*}"
  stage "$1"
  ln -s "$2" "$1.provision-new"
  swap_in "$1"
}

# Each step can be repeated, and a failed one does not hold up the rest.
roll_back() {
  remove_nonce
  touch "$RUN_FOLDER/undo"
  # A line that a power cut has torn names another path, and `read` drops it.
  while IFS= read -r line; do printf '%s\n' "$line"; done <"$RUN_FOLDER/undo" | sed '1!G;h;$!d' >"$RUN_FOLDER/reversed"
  left=
  # A reboot starts a service from whatever files were in place by then.
  while read -r action subject; do
    case $action in
      stopped | idle) is_noted started "$subject" || is_noted resumed "$subject" || stop_service "$subject" </dev/null || : ;;
    esac
  done <"$RUN_FOLDER/reversed"
  while read -r action subject; do
    undo_step "$action" "$subject" </dev/null || left="$left $subject"
  done <"$RUN_FOLDER/reversed"
  [ -z "$left" ] || fail machine "could not restore:$left" "mend that by hand, then remove $RUN_FOLDER on the machine"
  flush_run
  unlock_machine
}

undo_step() {
  case $1 in
    made | scratch) rm -rf "$2" ;;
    packages) restore_packages || give_up_restoring ;;
    added) remove_added_packages ;;
    account) remove_account "$2" ;;
    standing) [ -d "$2" ] || mkdir -m 755 "$2" ;;
    folder) rmdir "$2" 2>/dev/null || : ;;
    moved) ! exists "$2.provision-old" || { rm -rf "$2" && mv "$2.provision-old" "$2"; } ;;
    started | resumed) kill_service "$2" ;;
    enabled) disable_service "$2" ;;
    stopped) reload_services && start_service "$2" ;;
    closed) [ ! -d "$2" ] || chmod o-x "$2" ;;
    defined) reload_services ;;
  esac
}

roll_forward() {
  flush_run
  : >"$RUN_FOLDER/committed"
  flush "$RUN_FOLDER"
  while read -r action subject; do
    case $action in moved) rm -rf "$subject.provision-old" ;; scratch) rm -rf "$subject" ;; esac
  done <"$RUN_FOLDER/undo"
  flush_run
  unlock_machine
}

# The first release recorded a run as proved without securing it.
may_have_lost_agent() {
  [ -e "$RUN_FOLDER/rebooted" ] && [ ! -e "$RUN_FOLDER/secured" ] && [ ! -e "$RUN_FOLDER/committed" ] &&
    is_noted made "$AGENT.provision-new"
}

commit_run() {
  resume_run "$1" || return 0
  touch "$RUN_FOLDER/undo"
  if may_have_lost_agent; then
    roll_back
  else
    roll_forward
    say resumed
  fi
}

# A commit that has begun has removed some of what an undo would need.
undo_run() {
  resume_run "$1" || return 0
  if [ -e "$RUN_FOLDER/committed" ]; then
    commit_run "$1"
  else
    roll_back
    say resumed
  fi
}

# Stops what RUN started, so that it can't present its key again once the master has dropped it.
halt_run() {
  resume_run "$1" || return 0
  started_services | while read -r service; do kill_service "$service" </dev/null; done
  say resumed
}
