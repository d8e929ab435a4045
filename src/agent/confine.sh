# shellcheck shell=sh disable=SC2016
# Runs an agent's own Python on the admin's side, where it must not have the master's privileges.

# The tmpfs hides the cache only in this namespace, and goes with it.
CONFINEMENT='
umask 022
exec 3<"$1"
mount -t tmpfs -o mode=755,nosuid,size=1g tmpfs "${1%/*}"
cd "${1%/*}"
tar -xf - --no-same-owner --exclude=site-packages <&3
exec 3<&-
for folder in usr bin lib lib64; do
  if [ -L /$folder ]; then cp -P /$folder .; elif [ -d /$folder ]; then mkdir $folder && mount -o bind,ro /$folder $folder; fi
done
mkdir -p dev/shm
chmod 1777 dev/shm
account=$2
shift 2
exec chroot . setpriv --pdeathsig keep --no-new-privs --bounding-set=-all --inh-caps=-all $account \
  env LD_LIBRARY_PATH=/salt/lib PYTHONHASHSEED=0 /salt/bin/python3 "$@"'

# exec_confined_python TAR ARGUMENT...: it has no capability and no network, and sees no other process, and no file but
# its own and the system's programs. Fails where the kernel gives this user no namespaces.
exec_confined_python() {
  tar=$1 namespaces='--mount --net --ipc --pid --fork --kill-child' account='--reuid=65534 --regid=65534 --clear-groups'
  shift
  [ "$(id -u)" = 0 ] || namespaces="--user --map-root-user $namespaces" account=
  # shellcheck disable=SC2086
  exec env -i PATH=/usr/sbin:/usr/bin:/sbin:/bin timeout -s KILL 120 unshare $namespaces \
    sh -ec "$CONFINEMENT" sh "$tar" "$account" "$@"
}
