# shellcheck shell=sh
# Finds the Python under which an installed Salt runs: on a master, and on a machine that has Salt already.

# python_of LAUNCHER: prints the interpreter of a Salt command.
python_of() (
  launcher=$(readlink -f "$1") && [ -f "$launcher" ] || exit 1
  # A onedir has its commands beside bin/.
  if [ -x "${launcher%/*}/bin/python3" ]; then
    echo "${launcher%/*}/bin/python3"
    exit
  fi
  # Packages and pip name it in the first line, or in the second if its path is long or has a space.
  { read -r first && read -r second; } <"$launcher" || :
  first=${first#\#!}
  first=${first# }
  case $first in
    */env\ *python*) command -v "${first##* }" ;;
    *python*) echo "${first%% -*}" ;;
    *)
      case ${second-} in
        "'''exec' "*)
          second=${second#* }
          printf '%s\n' "${second%% \"\$0\"*}" | tr -d "\"'"
          ;;
        # A version manager's shim.
        *) command -v python3 ;;
      esac
      ;;
  esac
)

# exec_master_python PYTHON ARGUMENT...: PYTHON may be empty, to have it found.
exec_master_python() {
  python=$1
  shift
  if [ -z "$python" ]; then
    for launcher in "$(command -v salt-master)" /usr/bin/salt-master /usr/local/bin/salt-master \
      "$(cat /etc/salt/.provision-agent-folder 2>/dev/null || echo /opt/saltstack/salt)/salt-master"; do
      python=$(python_of "$launcher") && break
    done
  fi
  command -v "$python" >/dev/null || {
    echo '@bridge {"fatal": {"code": "no_python", "message": ""}}'
    exit 1
  }
  exec "$python" "$@"
}
