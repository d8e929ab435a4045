#!/sbin/openrc-run
# Written by provision.
# shellcheck shell=sh disable=SC2034

command=@FOLDER@/@NAME@
command_args=-d
pidfile=/var/run/@NAME@.pid
retry=TERM/20/KILL/5

depend() {
  use net dns
}
