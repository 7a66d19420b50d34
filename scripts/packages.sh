# Finds out which system packages are missing, and installs them or says how to.

# The build needs these: bindgen reads RocksDB's headers, and librdkafka is compiled from source.
BUILD_NEEDS=(c++ make pkg-config libclang openssl zlib)

is_present() {
  case $1 in
    libclang) has_libclang ;;
    openssl) has_header openssl/ssl.h || pkg-config --exists openssl 2>/dev/null ;;
    zlib) has_header zlib.h ;;
    java) has_jdk ;;
    python) has_python ;;
    libfaketime) has_libfaketime ;;
    e2fsprogs) PATH=$PATH:/usr/sbin:/sbin has mkfs.ext4 ;;
    chromium) has chromium || has chromium-browser ;;
    mariadb) has mariadb-install-db ;;
    postgresql) has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null ;;
    *) has "$1" ;;
  esac
}

has_header() {
  printf '#include <%s>\n' "$1" | "${CC:-cc}" -E -x c - >/dev/null 2>&1
}

# bindgen needs the compiler's own headers as well as the library, and on Debian only the
# development package brings them, so that is what is looked for there.
has_libclang() {
  [[ -n ${LIBCLANG_PATH:-} ]] && return
  local pattern
  for pattern in '/usr/lib/llvm-*/lib/libclang.so' '/usr/lib*/libclang.so*' \
    '/usr/local/lib/libclang.*' '/Library/Developer/CommandLineTools/usr/lib/libclang.dylib' \
    '/Applications/Xcode.app/Contents/Developer/Toolchains/*/usr/lib/libclang.dylib'; do
    compgen -G "$pattern" >/dev/null && return
  done
  has llvm-config && compgen -G "$(llvm-config --libdir)/libclang.*" >/dev/null
}

# A JDK and not only a runtime, because the tests run a Java source file.
has_jdk() {
  [[ $(java --list-modules 2>/dev/null) =~ jdk\.compiler@([0-9]+) ]] && ((BASH_REMATCH[1] >= 17))
}

# Debian keeps what a virtual environment needs in a package of its own.
has_python() {
  python3 -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null
}

has_libfaketime() {
  local folder
  for folder in "/usr/lib/$(uname -m)-linux-gnu" /usr/lib64 /usr/lib /usr/local/lib; do
    [[ -e $folder/faketime/libfaketimeMT.so.1 ]] && return
  done
  return 1
}

# package_of NEED MANAGER: the package's name. Nothing, for what Xcode's tools bring.
package_of() {
  case $1/$2 in
    c++/brew | make/brew | libclang/brew | zlib/brew) ;;
    c++/apt) echo g++ ;;
    c++/dnf) echo gcc-c++ ;;
    pkg-config/dnf) echo pkgconf-pkg-config ;;
    pkg-config/brew) echo pkgconf ;;
    libclang/apt) echo libclang-dev ;;
    libclang/dnf) echo clang-devel ;;
    openssl/apt) echo libssl-dev ;;
    openssl/dnf) echo openssl-devel ;;
    zlib/apt) echo zlib1g-dev ;;
    zlib/dnf) echo zlib-devel ;;
    java/apt) debian_jdk ;;
    java/dnf) echo java-latest-openjdk-devel ;;
    java/brew) echo temurin@17 ;;
    strace/brew | libfaketime/brew | unshare/brew | mount/brew | e2fsprogs/brew) ;;
    unshare/* | mount/dnf) echo util-linux ;;
    python/apt) echo python3-venv ;;
    python/dnf) echo python3 ;;
    # Debian's mariadb-server adds only the system service to these.
    mariadb/apt) echo mariadb-server-core mariadb-client-core ;;
    mariadb/dnf) echo mariadb-server ;;
    postgresql/dnf) echo postgresql-server postgresql-contrib ;;
    chromedriver/apt) echo chromium-driver ;;
    npm/brew) echo node ;;
    mvn/*) echo maven ;;
    shellcheck/dnf) echo ShellCheck ;;
    *) echo "$1" ;;
  esac
}

# Debian 13 has no Java 17, and the default of Ubuntu 22.04 is older.
debian_jdk() {
  if has apt-cache && [[ -n $(apt-cache search --names-only '^openjdk-17-jdk-headless$') ]]; then
    echo openjdk-17-jdk-headless
  else
    echo default-jdk-headless
  fi
}

# packages_of MANAGER NEED...
packages_of() {
  local manager=$1 need
  shift
  for need; do package_of "$need" "$manager"; done | xargs
}

missing_of() {
  local need
  for need; do is_present "$need" || echo "$need"; done | xargs
}

as_root() {
  if [[ $(id -u) == 0 ]]; then "$@"; else sudo -n "$@"; fi
}

apt_get() {
  as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@" >&2
}

# apt_install PACKAGE...: Debian's PostgreSQL would otherwise create a cluster, and start it.
apt_install() {
  local setting=/etc/postgresql-common/createcluster.d/erstwhile.conf status=0
  if [[ " $* " == *' postgresql '* ]]; then
    as_root mkdir -p "${setting%/*}"
    echo 'create_main_cluster = false' | as_root tee "$setting" >/dev/null
  fi
  apt_get install -y --no-install-recommends "$@" || status=$?
  as_root rm -f "$setting"
  return "$status"
}

# require NEED...: returns only once all of them are present.
require() {
  local missing packages
  read -ra missing <<<"$(missing_of "$@")"
  ((${#missing[@]})) || return 0

  if has apt-get && as_root true 2>/dev/null; then
    apt_get update || say "apt-get update failed; trying with the package lists as they are"
    read -ra packages <<<"$(packages_of apt "${missing[@]}")"
    say "installing ${packages[*]}"
    apt_install "${packages[@]}" || say "apt-get install failed"
    hash -r
    read -ra missing <<<"$(missing_of "$@")"
    ((${#missing[@]})) || return 0
  fi

  local brew
  brew=$(packages_of brew "${missing[@]}")
  die "missing: ${missing[*]}. Install with one of these, then run this again:
  Debian, Ubuntu:  sudo apt-get install $(packages_of apt "${missing[@]}")
  Fedora:          sudo dnf install $(packages_of dnf "${missing[@]}")
  macOS:           xcode-select --install${brew:+; brew install $brew}"
}

# The faults that need these are for Linux. Elsewhere a chaos run skips them, and says so.
require_fault_tools() {
  [[ $(uname) != Linux ]] || require strace libfaketime unshare mount e2fsprogs
}

require_rust() {
  if ! has cargo && [[ -x ${CARGO_HOME:-$HOME/.cargo}/bin/cargo ]]; then
    PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
  fi
  has cargo || die "Rust is missing. Install it from https://rustup.rs, then run this again."
}

has_rust_linters() {
  cargo clippy --version >/dev/null 2>&1 && cargo fmt --version >/dev/null 2>&1
}

require_rust_linters() {
  has_rust_linters && return
  if has rustup; then
    say "installing clippy and rustfmt"
    rustup component add clippy rustfmt >&2 || say "rustup could not add them"
  fi
  has_rust_linters || die "clippy or rustfmt is missing. Install with one of these, then run this again:
  rustup:          rustup component add clippy rustfmt
  Debian, Ubuntu:  sudo apt-get install rust-clippy rustfmt
  Fedora:          sudo dnf install clippy rustfmt
  macOS:           brew install rust"
}
