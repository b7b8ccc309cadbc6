# shellcheck shell=bash
# What the scripts in contrib and .ci share. Progress goes to stderr.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
# shellcheck disable=SC2034  # for the scripts that source this
build=${TENON_BUILD:-$root/build}
venv=$root/build/venv

say() {
    printf '==> %s\n' "$*" >&2
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# Asks for what a Debian package provides, so that it counts however it was installed.
have() {
    case $1 in
    build-essential) command -v make && ${CC:-cc} -E -x c - <<<'#include <stdio.h>' ;;
    ca-certificates) [[ -s /etc/ssl/certs/ca-certificates.crt ]] || ! is_debian ;;
    debhelper) command -v dh ;;
    iproute2) command -v ip ;;
    libclang-rt-dev) compgen -G "$(clang -print-runtime-dir)/libclang_rt.fuzzer*" ;;
    libcmocka-dev) pkg-config cmocka ;;
    libcurl4-openssl-dev) pkg-config libcurl ;;
    libevent-dev) pkg-config libevent_core libevent_extra ;;
    libjansson-dev) pkg-config jansson ;;
    libmsgpack-dev) pkg-config msgpack-c || pkg-config msgpack ;;
    libpcre2-dev) pkg-config libpcre2-8 ;;
    libssl-dev) pkg-config libcrypto ;;
    libutf8proc-dev) pkg-config libutf8proc ;;
    libxxhash-dev) pkg-config libxxhash ;;
    libyaml-dev) pkg-config yaml-0.1 ;;
    libzmq3-dev) pkg-config libzmq ;;
    man-db) command -v man ;;
    procps) command -v pgrep ;;
    prometheus) command -v promtool ;;
    python3-venv) python3 -c 'import ensurepip, venv' ;;
    systemd) command -v systemd-analyze ;;
    *) command -v "$1" || dpkg-query -Wf '${Status}' "$1" | grep 'ok installed' ;;
    esac >/dev/null 2>&1
}

is_debian() {
    grep -qsE '^ID(_LIKE)?=.*(debian|ubuntu)' /etc/os-release && command -v apt-get >/dev/null
}

install_missing() {
    local package missing=() as_root=()

    for package in "$@"; do
        have "$package" || missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0

    is_debian || die "install what Debian calls ${missing[*]}, and run this again"
    if ((EUID != 0)); then
        have sudo || die "as root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi

    # One dead repository fails the update, though the others may have all that we need.
    say "installing ${missing[*]}"
    "${as_root[@]}" apt-get -q update >&2 || say "apt-get update failed; trying the lists as they are"
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get -q -y --no-install-recommends install "${missing[@]}" >&2 </dev/null
}

install_build_packages() {
    install_missing build-essential autoconf automake pkg-config ca-certificates libevent-dev \
        libyaml-dev libjansson-dev libpcre2-dev libutf8proc-dev libcurl4-openssl-dev libssl-dev \
        libxxhash-dev "$@"

    # Optional, so a user who cannot install them can go without. The examples in the docs use curl.
    (install_missing libzmq3-dev libmsgpack-dev curl) || say "those are optional; going on without"
}

# Takes files of requirements. With all of them met, pip does not use the network.
install_python_packages() {
    local file

    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        die "the tests need python3 to be 3.11 or later"
    "$venv/bin/pip" --version >/dev/null 2>&1 || python3 -m venv --clear "$venv"

    for file in "$@"; do
        say "installing ${file#"$root"/} into build/venv"
        "$venv/bin/pip" install --quiet --disable-pip-version-check -r "$file" >&2
    done
}

# make_in FOLDER [ARGUMENT]...
make_in() {
    make -C "$1" --no-print-directory -j"$(nproc)" "${@:2}" >&2
}

# configure_in FOLDER [OPTION]...
# With no options, a folder that is already configured stays as it is.
configure_in() (
    local folder=$1
    shift

    if [[ ! -x $root/configure || ! -f $root/Makefile.in ]]; then
        say "generating configure"
        (cd "$root" && autoreconf -i >&2)
    fi

    mkdir -p "$folder"
    cd "$folder" || exit
    if [[ -f Makefile ]]; then
        [[ $# -gt 0 && $* != "$(cat configure.options 2>/dev/null)" ]] || return 0
        make_in . --silent clean
    fi

    # By a relative path, because make cannot take a space in the source folder's name.
    say "configuring ${folder#"$root"/}"
    "$(realpath --relative-to=. "$root")/configure" --quiet "$@" >&2
    printf '%s\n' "$*" >configure.options
)
