# shellcheck shell=sh
# The first thing that runs on a machine, as the login user.

# become_root sudo|doas ask|never-ask LOOP: goes on as LOOP under root, and says so.
become_root() {
  PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH
  LC_ALL=C
  export PATH LC_ALL
  echo "@provision client ${SSH_CONNECTION%% *}"
  if [ "$(id -u)" = 0 ]; then
    echo "@provision root"
    return
  fi
  if ! command -v "$1" >/dev/null; then
    echo "@provision missing"
    exit
  fi

  # sudo may put a terminal of its own in between, and that one must pass bytes unchanged too.
  as_root="if [ -t 0 ]; then stty raw -echo; fi; echo '@provision root'; $3"
  case $1-$2 in
    sudo-ask) exec sudo -S -p '(provision) password: ' -- sh -c "$as_root" ;;
    doas-ask) exec doas -- sh -c "$as_root" ;;
    *) exec "$1" -n -- sh -c "$as_root" ;;
  esac
}
