# shellcheck shell=sh
# How a daemon of Salt's stands. NAME is salt-minion, salt-master or salt-proxy@ID.

init_system() {
  if [ -d /run/systemd/system ]; then
    echo systemd
  elif [ -d /run/openrc ] && have rc-service; then
    echo openrc
  elif [ -f /etc/inittab ] && [ -d /etc/init.d ] && { have update-rc.d || have chkconfig; }; then
    echo sysv
  else
    echo none
  fi
}

service_file() {
  case $(init_system) in
    systemd) echo "/etc/systemd/system/$1.service" ;;
    openrc | sysv) echo "/etc/init.d/$1" ;;
  esac
}

service_defined() {
  case $(init_system) in
    systemd) [ -f "$(service_file "$1")" ] || [ -f "/lib/systemd/system/$1.service" ] || [ -f "/usr/lib/systemd/system/$1.service" ] ;;
    none) daemon_pid "$1" >/dev/null ;;
    *) [ -f "$(service_file "$1")" ] ;;
  esac
}

service_enabled() {
  case $(init_system) in
    systemd) systemctl -q is-enabled "$1" 2>/dev/null ;;
    openrc) exists "/etc/runlevels/default/$1" ;;
    sysv) ls /etc/rc3.d/S??"$1" >/dev/null 2>&1 ;;
  esac
}

# Prints the daemon's process id, if its pid file names a live Salt.
daemon_pid() (
  { read -r pid <"/var/run/$1.pid" || [ -n "$pid" ]; } 2>/dev/null && read_process "$pid" &&
    tr '\0' ' ' <"/proc/$pid/cmdline" | grep -q salt && echo "$pid"
)

service_running() {
  case $(init_system) in
    systemd) systemctl -q is-active "$1" ;;
    *) daemon_pid "$1" >/dev/null ;;
  esac
}

service_masked() {
  [ "$(init_system)" = systemd ] && case $(systemctl is-enabled "$1" 2>/dev/null) in masked*) ;; *) false ;; esac
}

# A unit that restarts quickly seems to run whenever it is looked at.
keeps_exiting() {
  [ "$(init_system)" = systemd ] && case $(systemctl show -p NRestarts "$1") in *=[2-9] | *=??*) ;; *) false ;; esac
}
