# shellcheck shell=sh disable=SC2154
# What packages.sh asks of dpkg and apt. apt checks the repository's signature.

# A line of NAME VERSION for each of Salt's packages.
deb_installed() {
  # shellcheck disable=SC2016
  dpkg-query -Wf '${db:Status-Status} ${Package} ${Version}\n' salt-common salt-minion salt-master salt-syndic salt-api \
    salt-cloud salt-ssh salt-dbg 2>/dev/null | sed -e '/^not-installed/d' -e '/^config-files/d' -e 's/^[^ ]* //'
}

deb_sources() { cat /etc/apt/sources.list /etc/apt/sources.list.d/*.list /etc/apt/sources.list.d/*.sources 2>/dev/null || :; }

# apt passes over a file with any other extension.
deb_pins() {
  for preferences in /etc/apt/preferences /etc/apt/preferences.d/*; do
    case ${preferences##*/} in *.pref) ;; *.*) continue ;; esac
    say_pins '^(package:|pin:|pin-priority:|[[:space:]]*$)' "$preferences"
  done
}

# Another source that is broken must not stand in the way.
deb_refresh() {
  [ ! -e "$PACKAGES/refreshed" ] || return 0
  patiently apt-get -qq update || [ $? != 75 ] || return 75
  printf '%s\n' "$output"
  : >"$PACKAGES/refreshed"
}

deb_download_into() (cd "$PACKAGES/$1" && shift && apt-get -qq download "$@")

deb_fetch_old() {
  for package in "$@"; do
    cp /var/cache/apt/archives/"${package%%=*}_${package#*=}"_*.deb "$PACKAGES/old/" 2>/dev/null ||
      { deb_refresh && patiently deb_download_into old "$package"; } || return
  done
}

deb_fetch_new() { deb_refresh && patiently deb_download_into new "$@"; }

deb_install() {
  DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 apt-get install -y -q --no-remove --no-install-recommends \
    --allow-downgrades --allow-change-held-packages -o Dpkg::Options::=--force-confold "$@" "$PACKAGES"/new/*.deb
}

deb_prepare() {
  apt-mark showhold | grep '^salt-' >"$PACKAGES/held" || :
  if [ -z "$(ls "$PACKAGES/new")" ]; then
    patiently apt-get -qq check
  else
    deb_install --simulate >/dev/null 2>&1 || deb_refresh || return
    patiently deb_install --download-only || return
    deb_install --simulate | sed -n 's/^Inst \([^ ]*\) (.*/\1/p' >"$PACKAGES/added"
  fi
}

# In KiB.
deb_new_sizes() { for package in "$PACKAGES"/new/*.deb; do dpkg-deb --field "$package" Installed-Size 2>/dev/null || :; done; }

deb_config_files() {
  for package in "$PACKAGES"/old/*.deb "$PACKAGES"/new/*.deb; do dpkg-deb --info "$package" conffiles 2>/dev/null || :; done |
    sed -n '/^\//p'
}

# dpkg drops the hold of a package that it installs.
# shellcheck disable=SC2046
deb_hold_again() { [ ! -s "$PACKAGES/held" ] || patiently apt-mark hold $(cat "$PACKAGES/held"); }

deb_remove() { DEBIAN_FRONTEND=noninteractive dpkg --purge --force-hold "$@"; }

deb_tear_out() { deb_remove --force-depends --force-remove-reinstreq "$1"; }

# apt refuses to work on what an interrupted dpkg has left.
deb_put_back() { DEBIAN_FRONTEND=noninteractive dpkg --install --force-confold "$@"; }
