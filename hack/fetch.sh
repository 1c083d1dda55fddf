# shellcheck shell=bash
# What the fetch scripts share. Nothing here needs root or installs anything system-wide.

fail() {
  echo "${0##*/}: $*" >&2
  exit 1
}

# lock FILE: waits until no other script holds FILE, and holds it on descriptor 9.
lock() {
  command -v flock >/dev/null || fail "install flock"
  mkdir -p "$(dirname "$1")"
  exec 9>"$1"
  flock 9
}

# conda_create FOLDER PACKAGE...
conda_create() {
  local folder=$1
  shift
  command -v micromamba >/dev/null || fail "install micromamba, which fetches $*"
  micromamba create --yes --quiet --prefix "$folder" --override-channels --channel conda-forge "$@" >&2
}

# Prints the Debian mirror that apt uses, if there is one.
debian_mirror() {
  [[ -f /usr/share/keyrings/debian-archive-keyring.gpg ]] && command -v apt-get >/dev/null || return 0
  apt-get update --print-uris | sed -n "s#^'\(.*/debian\)/dists/.*#\1#p" | sed -n 1p
}

# unpack_debian MIRROR FOLDER PACKAGE [SUITE]: unpacks a package, by default of Debian 13, and the Go sources that it needs.
# apt gets a state of its own, which leaves the system's package lists alone.
unpack_debian() (
  work=$(mktemp -d) || exit
  trap 'rm -rf "$work"' EXIT
  cd "$work" || exit
  mkdir -p lists/partial cache/archives/partial
  : >status
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $1 ${4:-trixie} main" >sources.list
  private=(-o "Dir::Etc::sourcelist=$work/sources.list" -o Dir::Etc::sourceparts=- -o "Dir::State::lists=$work/lists"
    -o "Dir::State::status=$work/status" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)")
  apt-get "${private[@]}" -qq update || exit
  mapfile -t sources < <(apt-get "${private[@]}" --simulate --no-install-recommends install "$3" |
    awk '$1 == "Inst" && $2 ~ /^golang-.*-dev$/ { print $2 }')
  apt-get "${private[@]}" -qq download "$3" "${sources[@]}" || exit
  for package in *.deb; do dpkg-deb -x "$package" "$2"; done
)
