# shellcheck shell=bash
# Installs each pinned tool from its project's own release, for machines with no conda client.

# fetch URL CHECKSUMS_URL: saves URL in the current directory, if its SHA-256 is the one that the project publishes.
# The checksum file holds a lone digest, or lines of a digest and a file name.
fetch() {
  local file=${1##*/} expected curl=(curl --fail --silent --show-error --location --retry 3)
  expected=$("${curl[@]}" "$2" | awk -v file="$file" 'NF == 1 || $2 == file { print $1 }')
  [[ -n $expected ]] || die "$2 has no checksum for $file"
  "${curl[@]}" --output "$file" "$1"
  sha256sum --check --status <<<"$expected  $file" || die "$1 does not match the checksum in $2"
}

# Each download_NAME VERSION PREFIX runs in an empty directory and fills PREFIX/bin.

download_kubernetes() {
  local program url
  for program in kube-apiserver kube-controller-manager kube-scheduler kube-proxy kubelet kubectl; do
    url=https://dl.k8s.io/release/v$1/bin/linux/$(architecture)/$program
    fetch "$url" "$url.sha256"
    install -D -t "$2/bin" "$program"
  done
}

download_coredns() {
  local url
  url=https://github.com/coredns/coredns/releases/download/v$1/coredns_$1_linux_$(architecture).tgz
  fetch "$url" "$url.sha256"
  tar -xf "${url##*/}"
  install -D -t "$2/bin" coredns
}

download_rust() {
  local target url
  target=$(uname -m)-unknown-linux-gnu
  url=https://static.rust-lang.org/dist/rust-$1-$target.tar.xz
  fetch "$url" "$url.sha256"
  tar -xf "${url##*/}" --strip-components 1
  ./install.sh --prefix="$2" --disable-ldconfig \
    --components="rustc,cargo,rust-std-$target,clippy-preview,rustfmt-preview" >/dev/null
}

download_node() {
  local release=https://nodejs.org/dist/v$1 archive
  archive=node-v$1-linux-$(architecture | sed s/amd64/x64/).tar.xz
  fetch "$release/$archive" "$release/SHASUMS256.txt"
  mkdir -p "$2"
  tar -xf "$archive" -C "$2" --strip-components 1 --no-same-owner
}

download_go() {
  local url
  url=https://dl.google.com/go/go$1.linux-$(architecture).tar.gz
  fetch "$url" "$url.sha256"
  mkdir -p "$2"
  tar -xf "${url##*/}" -C "$2" --strip-components 1 --no-same-owner
}

download_cargo-deny() { cargo install --quiet --locked --version "$1" --root "$2" cargo-deny; }

download_helm() {
  local url
  url=https://get.helm.sh/helm-v$1-linux-$(architecture).tar.gz
  fetch "$url" "$url.sha256sum"
  tar -xf "${url##*/}" --strip-components 1
  install -D -t "$2/bin" helm
}

download_syft() { die "Syft comes only from conda-forge: put micromamba, mamba or conda on PATH"; }

download_temporal() { die "Temporal comes only from conda-forge: put micromamba, mamba or conda on PATH"; }

download_rabbitmq() { die "RabbitMQ comes only from conda-forge: put micromamba, mamba or conda on PATH"; }

download_valkey() { die "Valkey comes only from conda-forge: put micromamba, mamba or conda on PATH"; }

download_traefik() { die "Traefik comes only from conda-forge: put micromamba, mamba or conda on PATH"; }

download_seaweedfs() { die "SeaweedFS comes only from conda-forge: put micromamba, mamba or conda on PATH"; }
