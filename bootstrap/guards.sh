# shellcheck shell=sh disable=SC2034
# SELinux and fapolicyd, which stop a program with no word of their own.

relabel() {
  if [ -e /sys/fs/selinux/enforce ] && have restorecon; then restorecon -RF "$@"; fi
}

# What SELinux has denied to Salt since the run began. A program that systemd could not start goes by its last 8 letters.
selinux_denials() {
  grep -qs 1 /sys/fs/selinux/enforce || return 0
  began=$(stat -c %Y "$RUN_FOLDER/owner")
  { tail -n 500 /var/log/audit/audit.log || dmesg; } 2>/dev/null |
    grep -E 'avc: +denied.*(salt|t-minion|t-master|lt-proxy|python3).*permissive=0' | tail -n 3 | while IFS= read -r denial; do
    when=${denial#*audit(}
    [ "${when%%.*}" -lt "$began" ] || printf 'avc:%s\n' "${denial#*avc:}"
  done
}

# find_guard OUTPUT: succeeds if one of the two stopped the Salt that printed OUTPUT. Sets $guard, $advice and $evidence.
find_guard() {
  evidence=$(selinux_denials)
  if [ -n "$evidence" ]; then
    guard=SELinux
    advice="see 'ausearch -m avc -ts recent' there"
    [ "$AGENT" = "$USUAL_AGENT" ] ||
      advice="have it label agent.prefix as it does /opt, with 'semanage fcontext -a -e /opt ${AGENT%/*}'; $advice"
    return 0
  fi
  case $1 in *'Operation not permitted'*) grep -qsx fapolicyd /proc/[0-9]*/comm ;; *) false ;; esac || return 1
  guard=fapolicyd
  advice="install Salt from its packages, which it trusts; or put 'allow perm=any all : dir=${AGENT%/*}/'"
  advice="$advice in /etc/fapolicyd/rules.d/25-salt.rules, and run 'fagenrules --load'"
}

# fail_to_run OUTPUT CODE MESSAGE HINT
fail_to_run() {
  printf '%s\n' "$1"
  find_guard "$1" || fail "$2" "$3" "$4"
  printf '%s\n' "$evidence"
  fail "$2" "$3: $guard stopped it" "$advice"
}
