# shellcheck shell=bash
# shellcheck disable=SC2034 # The scripts that source this file read its variables.
# What every script here shares: where things live, the pinned tools, and how to report.
set -euo pipefail
shopt -s inherit_errexit

REPO=$(readlink -f "$(dirname "${BASH_SOURCE[0]}")/../..")

# These are outside the clone, so that every clone on the machine finds the same cluster and tools.
FISSILE_STATE_DIR=$(readlink -m "${FISSILE_STATE_DIR:-/var/lib/fissile-dev}")
FISSILE_CACHE_DIR=$(readlink -m "${FISSILE_CACHE_DIR:-/var/cache/fissile-dev}")
# Building needs no root, so this one is the user's own.
FISSILE_BUILD_DIR=$(readlink -m "${FISSILE_BUILD_DIR:-${XDG_CACHE_HOME:-${HOME:-/root}/.cache}/fissile-dev}")
export FISSILE_STATE_DIR FISSILE_CACHE_DIR FISSILE_BUILD_DIR
# A folder of our own, so that removing it is safe whatever FISSILE_STATE_DIR names.
STATE=$FISSILE_STATE_DIR/cluster

# The oldest release that Fissile supports.
OLDEST_KUBERNETES=1.33.4
declare -A VERSION=(
  [kubernetes]=${KUBERNETES_VERSION:-1.34.3} [coredns]=1.8.4 [rust]=1.95.0 [node]=22.22.3 [go]=1.26.3
  [metrics-server]=0.8.1 [kube-router]=2.1.0 [seaweedfs]=4.18 [pillow]=12.0.0
  [kafka]=4.1.1 [traefik]=3.7.1 [gateway-api]=1.5.1
  [helm]=4.1.3 [cargo-deny]=0.19.0 [syft]=1.44.0 [temporal]=1.7.0
  [rabbitmq]=4.2.5 [valkey]=9.1.0 [oidc-provider]=9.16.1 [kwok]=0.8.0
)

tool_dir() { echo "$FISSILE_CACHE_DIR/tools/$1-${VERSION[$1]}"; }

[[ :$PATH: == *:/usr/sbin:* ]] || PATH+=:/usr/sbin:/sbin
for tool in "${!VERSION[@]}"; do
  [[ :$PATH: == *:$(tool_dir "$tool")/bin:* ]] || PATH=$(tool_dir "$tool")/bin:$PATH
done
unset tool
[[ :$PATH: == *:$FISSILE_BUILD_DIR/bin:* ]] || PATH=$FISSILE_BUILD_DIR/bin:$PATH

say() { echo "==> $*" >&2; }

die() {
  echo "error: $*" >&2
  exit 1
}

# Prints the calling script's opening comment.
usage() {
  sed -n '/^# shellcheck/q; 2,$s/^# \?//p' "$0" >&2
  exit 2
}

require_root() {
  ((EUID == 0)) || die "the local cluster creates namespaces, mounts and cgroups, so it needs root: run this with sudo"
}

in_cluster() { "$REPO/hack/cluster" exec "$@"; }

# wait_until SECONDS CMD...: fails if CMD has not succeeded by then.
wait_until() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@" &>/dev/null; do
    ((SECONDS < deadline)) || return 1
    sleep 0.2
  done
}

# The processor's name as Go and OCI spell it.
architecture() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) die "the local cluster runs on x86_64 and aarch64, not on $(uname -m)" ;;
  esac
}
