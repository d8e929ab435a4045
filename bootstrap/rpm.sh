# shellcheck shell=sh disable=SC2154
# What packages.sh asks of rpm and dnf. dnf checks each package's signature as it downloads.

# A line of NAME VERSION-RELEASE for each of Salt's packages.
rpm_installed() {
  rpm -qa --qf '%{NAME} %{VERSION}-%{RELEASE}\n' salt salt-minion salt-master salt-syndic salt-api salt-cloud salt-ssh
}

rpm_sources() { cat /etc/yum.repos.d/*.repo 2>/dev/null || :; }

rpm_pins() {
  say_pins '^([0-9]+:)?salt' /etc/dnf/plugins/versionlock.list
  say_pins '^(\[|enabled[ =]|includepkgs=salt)' /etc/yum.repos.d/*.repo
}

# The version is ours to choose, whatever is pinned.
run_dnf() {
  dnf -y -q --setopt=exit_on_lock=1 --setopt=install_weak_deps=0 --disableexcludes=all --disableplugin=versionlock "$@"
}

# rpm_download FOLDER VERB PACKAGE...: it may import a repository's key, which is a package too.
rpm_download() {
  folder=$1
  shift
  rpm -qa gpg-pubkey >"$PACKAGES/keys"
  status=0
  patiently run_dnf --refresh '--setopt=*.skip_if_unavailable=1' --downloadonly --destdir "$PACKAGES/fetched" "$@" || status=$?
  # dnf remembers where it has put them, and deletes them there after its next transaction.
  for package in "$PACKAGES"/fetched/*.rpm; do [ ! -f "$package" ] || mv "$package" "$PACKAGES/$folder/"; done
  rpm -qa gpg-pubkey | grep -vxFf "$PACKAGES/keys" >>"$PACKAGES/added" || :
  return $status
}

# shellcheck disable=SC2046
rpm_fetch_old() { rpm_download old reinstall $(echo "$*" | tr '=' -); }

# shellcheck disable=SC2046
rpm_fetch_new() { rpm_download new install $(echo "$*" | tr '=' -); }

rpm_prepare() {
  # On a database that exists, this only takes the lock.
  patiently rpmdb --initdb || return
  set -- "$PACKAGES"/new/*.rpm
  [ -f "$1" ] || return 0
  rpm --upgrade --test --oldpackage --replacepkgs "$@" >/dev/null 2>&1 || rpm_download new install "$@" || return
  for name in $(rpm -qp --qf '%{NAME}\n' "$PACKAGES"/new/*.rpm 2>/dev/null); do
    rpm -q --quiet "$name" || echo "$name"
  done >>"$PACKAGES/added"
}

# Not rpm itself, since dnf tells fapolicyd of the new files.
rpm_install() { run_dnf '--disablerepo=*' install "$PACKAGES"/new/*.rpm; }

# In KiB.
rpm_new_sizes() { rpm -qp --qf '%{SIZE}\n' "$PACKAGES"/new/*.rpm 2>/dev/null | while read -r bytes; do echo $((bytes / 1024)); done; }

rpm_config_files() {
  for package in "$PACKAGES"/old/*.rpm "$PACKAGES"/new/salt*.rpm; do rpm -qpc "$package" 2>/dev/null || :; done | sed -n '/^\//p'
}

# Its holds are lines in a file, which are pins.
rpm_hold_again() { :; }

rpm_remove() { rpm --erase --allmatches "$@"; }

rpm_tear_out() { ! rpm -q --quiet "$1" || rpm_remove --nodeps "$1"; }

# dnf refuses to work on what an interrupted rpm has left.
rpm_put_back() {
  rpm --upgrade --oldpackage --replacepkgs --replacefiles "$@" || return
  ! have fapolicyd-cli || fapolicyd-cli --update || :
}
