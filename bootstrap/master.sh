# shellcheck shell=sh
# Puts a master on the machine.

MASTER_DROP_IN=$CONFIG/master.d/provision.conf

probe_master() {
  say_file master_drop_in "$MASTER_DROP_IN"
  ! exists "$CONFIG/pki/master/master.pem" || say master_has_key
  probe_service salt-master master
  [ ! -x "$AGENT/salt-master" ] || say master_launcher
}

put_master_config() {
  [ -x "$AGENT/salt-master" ] || fail machine "the agent has no salt-master" "give a whole onedir with --agent"
  make_folder "$CONFIG/pki"
  expect "$CONFIG/pki/master" /var/cache/salt /var/cache/salt/master /var/log/salt /var/log/salt/master \
    /var/run/salt /var/run/salt/master /var/run/salt-master.pid
  put_file "$MASTER_DROP_IN" 600 "$1"
  rotate_logs salt-master /var/log/salt/master /var/log/salt/key
}

diagnose_master() {
  report_on salt-master "$(if [ -s /var/log/salt/master ]; then tail -n 12 /var/log/salt/master; else service_output salt-master; fi)"
}
