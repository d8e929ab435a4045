# shellcheck shell=bash
# What the recipes for a stand-in onedir share. Their arguments start with OUT VERSION PYTHON.
out=$1 version=$2 python=$3
tree=$out/salt
packages=$tree/lib/python$python/site-packages
# relenv makes this folder at each start.
export RELENV_DATA=$out version

# make_python PLATFORM
make_python() {
  mkdir -p "$out"
  micromamba create --yes --quiet --root-prefix "$out/conda" --prefix "$tree" --channel conda-forge --always-copy \
    --no-pyc --platform "$1" "python=$python" pip openssl libstdcxx
  rm -rf "$out/conda"
}

# pack PYTHON: drops what a onedir does not have, and what names the build folder.
pack() {
  rm -rf "$tree"/{conda-meta,compiler_compat,include,man,sbin,share,*-conda-*} "$packages/conda-site.pth" \
    "$tree"/lib/{cmake,icu,pkgconfig,terminfo,{,lib}{itcl,tcl,tdbc,thread,tk}*,libpython*,libgomp*,libicu*,{,lib}sqlite*,python3.1,*.a} \
    "$tree/lib/python$python"/{config-*,idlelib,lib-dynload/_{sqlite3,tkinter}*,test,tkinter,turtledemo}
  find "$tree/bin" -mindepth 1 ! -name python3 ! -name "python$python" -delete
  # Some packages carry templates that are not valid Python, so compileall's status says nothing.
  "$1" -m compileall -qq -j 0 "$tree/lib/python$python" || true
  tar --create --file "$out/agent.tar" --directory "$out" --sort=name --owner=0 --group=0 salt
}
