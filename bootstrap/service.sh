# shellcheck shell=sh disable=SC2154
# Defines, starts and stops Salt's daemons, under systemd, OpenRC, SysV or no init system.

OUR_MARK='# Written by provision.'

# A proxy that somebody else set up is an instance of their template.
is_managed() {
  service_defined "$1" || case $1 in salt-proxy@*) systemctl cat "$1" >/dev/null 2>&1 ;; *) false ;; esac
}

# Whether the service starts what is in $AGENT, going by its running process or by its text.
service_runs_agent() {
  if pid=$(daemon_pid "$1"); then
    case $(readlink "/proc/$pid/exe") in "$(readlink -f "$AGENT")"/*) return 0 ;; esac
  fi
  link=/usr/bin/${1%@*}
  # link_commands makes the link if nothing is there.
  [ ! -e "$link" ] || [ "$(readlink "$link")" = "$AGENT/${1%@*}" ] || link=$AGENT/
  if [ "$(init_system)" = systemd ]; then systemctl cat "$1"; else cat "/etc/init.d/$1"; fi 2>/dev/null |
    grep -v '^[[:space:]]*#' | grep -qF -e "$AGENT/" -e "$link"
}

# probe_service NAME KEY
probe_service() {
  ! service_running "$1" || say "$2_running"
  if service_enabled "$1"; then say "$2_enabled"; elif service_masked "$1"; then say "$2_masked"; fi
  service_defined "$1" || return 0
  say "$2_defined"
  grep -qsxF "$OUR_MARK" "$(service_file "$1")" || say "$2_foreign"
  exists "$(service_file "$1")" || say "$2_vendors"
  ! service_runs_agent "$1" || say "$2_runs_agent"
}

running_minions() {
  ! service_running salt-minion || echo salt-minion
  [ "$(init_system)" != systemd ] ||
    systemctl list-units --plain --no-legend --state=active 'salt-proxy@*' | sed 's/\.service .*//'
}

reload_services() { [ "$(init_system)" != systemd ] || systemctl daemon-reload; }

# define_service NAME TEXT: TEXT is the unit or init script. One from a package is left to the package.
define_service() {
  file=$(service_file "$1")
  [ -n "$file" ] || return 0
  if service_defined "$1" && packaged "$(installed_minion)"; then return 0; fi
  will_undo defined "$1"
  case $file in *.service) mode=644 ;; *) mode=755 ;; esac
  put_file "$file" $mode "$2"
}

forget_service() {
  file=$(rotation_file "$1")
  ! grep -qsxF "$OUR_MARK" "$file" || rm "$file"
  file=$(service_file "$1")
  if [ -f "$file" ] && grep -qxF "$OUR_MARK" "$file"; then
    rm "$file"
    reload_services
  fi
}

enable_service() {
  if service_enabled "$1"; then
    reload_services
    return
  fi
  will_undo enabled "$1"
  case $(init_system) in
    systemd) systemctl -q enable "$1" ;;
    openrc) rc-update -q add "$1" default ;;
    sysv) if have update-rc.d; then update-rc.d "$1" defaults && update-rc.d "$1" enable; else chkconfig "$1" on; fi ;;
  esac
}

disable_service() {
  service_enabled "$1" || return 0
  case $(init_system) in
    systemd) systemctl -q disable "$1" ;;
    openrc) rc-update -q del "$1" default ;;
    sysv) if have update-rc.d; then update-rc.d -f "$1" remove; else chkconfig "$1" off; fi ;;
  esac
}

start_service() {
  # A minion that somebody started by hand has no service to go back to.
  if is_managed "$1"; then init=$(init_system); else init=none; fi
  case $init in
    systemd) systemctl start "$1" ;;
    openrc) rc-service -q "$1" zap >/dev/null && rc-service -q "$1" start ;;
    sysv) "/etc/init.d/$1" start ;;
    none)
      launcher=$(installed_minion)
      daemon_pid "$1" >/dev/null || env -i "PATH=$PATH" HOME=/root LANG=C.UTF-8 "${launcher%/*}/$1" -d
      ;;
  esac </dev/null
}

# is_at_rest NAME PID: the minion's last job ended before this run began, and it has no engine or other helper.
# The folder must have changed in its life, or it may keep its jobs elsewhere. A job's process can outlive its return.
is_at_rest() (
  for child in $(children_of "$2"); do
    ! read_process "$child" || grep -qsa '_thread_return' "/proc/$child/cmdline" || exit
  done
  jobs=$MINION_CACHE/proc
  [ "$1 $(find "$jobs" -empty -newer "/var/run/$1.pid" ! -newer "$RUN_FOLDER/began" 2>&1)" = "$SERVICE $jobs" ]
)

# A minion sleeps for 5 s before it stops, for returns that may be under way. One at rest has none.
# It then waits for its jobs. Those may go on without it, but it must not:
# systemd ends only its supervisor, and the next minion would find it and exit.
stop_service() {
  stopping=$(daemon_pid "$1") || stopping=
  if [ -n "$stopping" ] && is_at_rest "$1" "$stopping"; then tries=1; else tries=65; fi
  if [ "$(init_system)" = systemd ] && service_running "$1"; then
    systemctl stop --no-block "$1"
  elif [ -n "$stopping" ]; then
    kill "$stopping"
  fi
  if [ -n "$stopping" ]; then
    while read_process "$stopping" && [ $((tries -= 1)) -gt 0 ]; do pause; done
    if read_process "$stopping"; then
      if [ "$1" = salt-master ]; then kill_tree "$stopping"; else kill -KILL "$stopping" || :; fi
    fi
    rm -f "/var/run/$1.pid"
  fi
  await_unit_stop "$1"
}

await_unit_stop() { [ "$(init_system)" != systemd ] || ! is_managed "$1" || systemctl stop "$1"; }

# Ends the daemon at once, with any jobs that it runs.
kill_service() {
  if [ "$(init_system)" = systemd ]; then
    systemctl kill --signal=KILL "$1" 2>/dev/null || :
    await_unit_stop "$1"
    systemctl reset-failed "$1" 2>/dev/null || :
  else
    # It may be too young to have a pid file. Those of containers on this machine have another root.
    # shellcheck disable=SC2013
    for cmdline in $(grep -la "/$1.-d" /proc/[0-9]*/cmdline 2>/dev/null); do
      process=${cmdline%/cmdline}
      [ "$(readlink "$process/ns/mnt")" != "$(readlink /proc/self/ns/mnt)" ] || kill_tree "${process#/proc/}"
    done
    if pid=$(daemon_pid "$1"); then kill_tree "$pid"; fi
    rm -f "/var/run/$1.pid"
  fi
}

# service_output NAME [CURSOR]
service_output() {
  range=--lines=12
  [ -z "${2:-}" ] || range=--after-cursor=$2
  [ "$(init_system)" != systemd ] || journalctl -q --no-pager -o cat -u "$1" "$range" 2>/dev/null
}

# Where a service's output ends now.
service_cursor() {
  [ "$(init_system)" != systemd ] ||
    journalctl --no-pager -o export -n 1 -u "$1" 2>/dev/null | sed -n '1s/^__CURSOR=//p'
}

# The first change to a running daemon's files: an undo starts it again last of all.
suspend_service() {
  if service_running "$1" || daemon_pid "$1" >/dev/null; then will_undo stopped "$1"; else will_undo idle "$1"; fi
  stop_service "$1"
}

# Whether systemd has our unit as it is on the disk. It reads a new one without a reload.
is_loaded() {
  [ "$(init_system)" = systemd ] && [ "$(systemctl show -p FragmentPath -p LoadState -p NeedDaemonReload "$1" |
    grep -cxF -e "FragmentPath=$(service_file "$1")" -e LoadState=loaded -e NeedDaemonReload=no)" = 3 ]
}

# Enabling reloads systemd, which is slow, so where it can that waits until the daemon is starting.
launch_service() {
  is_loaded "$1" || enable_service "$1"
  will_undo started "$1"
  # Its count of restarts may be that of a minion which this run has mended.
  [ "$(init_system)" != systemd ] || systemctl reset-failed "$1" 2>/dev/null || :
  start_service "$1" || fail_to_run "$(service_output "$1")" no_answer "$1 did not start" "see what it said"
  service_enabled "$1" || enable_service "$1"
}

# report_on NAME LOG
report_on() {
  if service_running "$1" && ! keeps_exiting "$1"; then say running; fi
  if find_guard "$2"; then
    say guard "$guard"
    say advice "$advice"
    printf %s "$evidence" | say_lines log
  fi
  printf %s "$2" | say_lines log
}
