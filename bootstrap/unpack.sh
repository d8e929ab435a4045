# shellcheck shell=sh
# Unpacks a tar with whatever the machine has.

# zstd_by_dpkg BYTES: Debian often has no zstd command, but its dpkg reads that as a package's data,
# in a quarter of gzip's time. Nothing is installed: dpkg-deb only decompresses.
zstd_by_dpkg() {
  {
    printf '!<arch>\n'
    printf '%-16s0           0     0     644     %-10s\140\n%b' debian-binary 4 '2.0\n' control.tar 0 '' data.tar.zst "$1" ''
    cat
  } | dpkg-deb --fsys-tarfile -
}

reads_zstd() { have zstd || [ "$(printf '\50\265\57\375\40\2\21\0\0ok' | zstd_by_dpkg 11 2>/dev/null)" = ok ]; }

# unpack cat|gzip|zstd BYTES FOLDER
unpack() {
  if [ "$1" = cat ]; then
    untar "$3"
  elif have "$1"; then
    "$1" -dc | untar "$3"
  else
    zstd_by_dpkg "$2" | untar "$3"
  fi
}

# untar FOLDER: only for a tar that provision has checked and written. Where dnf is, a Python is.
untar() {
  if have tar; then
    # GNU tar then makes fewer system calls. The umask leaves the same modes, and other tars ignore this.
    TAR_OPTIONS='--blocking-factor=128 --no-same-owner --no-same-permissions' tar -xf - -C "$1"
    return
  fi
  for python in python3 /usr/libexec/platform-python; do
    "$python" -I -c 'import tarfile' 2>/dev/null || continue
    "$python" -I -c 'import sys, tarfile
tarfile.TarFile.extraction_filter = staticmethod(lambda entry, _: entry)
tarfile.open(fileobj=sys.stdin.buffer, mode="r|").extractall(sys.argv[1])' "$1"
    return
  done
  untar_by_dd "$1"
}

# Unlike head, dd never reads more than it is asked to.
take() { dd bs=1M count="$1" iflag=fullblock,count_bytes status=none; }

# It sets no file's time, so it leaves out the bytecode that depends on those.
untar_by_dd() (
  cd "$1" || exit
  zero='
'
  ten='??????????'
  padding=0 name='' target=''
  # shellcheck disable=SC2295
  while header=$(take $((padding + 512)) | tr '\0' '\n') && [ -n "$header" ]; do
    header=${header#"${header%%[!$zero]*}"}
    # The name has 100 bytes; then come the mode, 24 bytes on the size, and 56 bytes on the kind and a link's target.
    numbers=${header#$ten$ten$ten$ten$ten$ten$ten$ten$ten$ten}
    size=${numbers#$ten$ten????} && size=$((${size%%$zero*}))
    kind=${numbers#$ten$ten$ten$ten$ten??????}
    padding=$(((512 - size % 512) % 512))
    case $kind in
      L*) name=$(take "$size" | tr -d '\0') && continue ;;
      K*) target=$(take "$size" | tr -d '\0') && continue ;;
    esac
    [ -n "$name" ] || { name=${header%"$numbers"} && name=${name%%$zero*}; }
    [ -n "$target" ] || { target=${kind#?} && target=${target%%ustar\ \ *} && target=${target%%$zero*}; }
    case $name in */*) [ -d "${name%/*}" ] || mkdir -p "${name%/*}" || exit ;; esac
    case $kind in
      0*) case $name in
        */__pycache__/*.pyc) take "$size" >/dev/null ;;
        *) take "$size" >"$name" && case $numbers in 0000755*) chmod 755 "$name" ;; esac ;;
      esac ;;
      1*) ln "$target" "$name" ;;
      2*) ln -s -- "$target" "$name" ;;
      5*) mkdir -p "$name" ;;
      *) false ;;
    esac || exit
    name='' target=''
  done
)
