#!/bin/sh
# Written by provision.
# chkconfig: 2345 97 04
### BEGIN INIT INFO
# Provides:          @NAME@
# Required-Start:    $network $remote_fs
# Required-Stop:     $network $remote_fs
# Default-Start:     2 3 4 5
# Default-Stop:      0 1 6
# Short-Description: @NAME@
### END INIT INFO

running() {
  pid=$(cat /var/run/@NAME@.pid 2>/dev/null) && grep -q salt "/proc/$pid/cmdline" 2>/dev/null
}

case $1 in
  start) running || env -i PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8 @FOLDER@/@NAME@ -d ;;
  stop)
    running || exit 0
    kill "$pid"
    tries=20
    while running && [ $((tries -= 1)) -gt 0 ]; do sleep 1; done
    ! running || kill -KILL "$pid"
    ;;
  restart | force-reload) "$0" stop && "$0" start ;;
  status) running || exit 3 ;;
  *)
    echo "usage: $0 start|stop|restart|status" >&2
    exit 2
    ;;
esac
