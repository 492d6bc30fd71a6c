# shellcheck shell=bash
# Assembles one-layer container images from this machine's files. ROOT is the folder that becomes the layer.

# add_busybox ROOT: a shell, its tools, and the few files that programs expect of any system.
add_busybox() {
  local root=$1 applet
  mkdir -p "$root"/{bin,etc,usr/bin,usr/local/bin}
  mkdir -m 1777 "$root/tmp"
  cp /bin/busybox "$root/bin/"
  for applet in $(/bin/busybox --list); do
    [[ $applet == busybox ]] || ln -s busybox "$root/bin/$applet"
  done
  ln -s /bin/busybox "$root/usr/bin/env"
  printf '%s\n' root:x:0:0::/:/bin/sh nonroot:x:65532:65532::/tmp:/bin/sh >"$root/etc/passwd"
  printf '%s\n' root:x:0: nonroot:x:65532: >"$root/etc/group"
}

# add_slim_base ROOT: also what functions and build scripts use of Debian's slim image, on which the Dockerfiles build.
add_slim_base() {
  local root=$1
  [[ -d /usr/share/zoneinfo ]] || die "the images need time zones: install Debian's package tzdata"
  add_busybox "$root"
  add_files "$root" /bin/bash /etc/os-release /usr/lib/locale/C.utf8
  add_libraries "$root" /bin/bash
  ln -s /bin/bash "$root/usr/bin/bash"
  # Links stay links: most zones have several names.
  mkdir -p "$root/usr/share"
  cp --recursive --no-dereference /usr/share/zoneinfo "$root/usr/share/"
  ln -s /usr/share/zoneinfo/Etc/UTC "$root/etc/localtime"
}

# add_files ROOT FILE...: copies each to the path that it has here.
add_files() {
  local root=$1
  shift
  cp --recursive --dereference --parents --target-directory "$root" "$@"
}

# add_libraries ROOT FILE...: copies the shared libraries that these programs and modules load.
add_libraries() {
  local root=$1 libraries
  shift
  libraries=$(ldd "$@" | grep -oP '/\S+(?= \(0x)' | xargs realpath --no-symlinks | sort -u)
  mapfile -t libraries <<<"$libraries"
  add_files "$root" "${libraries[@]}"
}

# pack_image IMAGE ROOT CONFIG: prints an archive in the format of `docker save`. CONFIG is the JSON of an OCI image's
# `config`. Equal contents give an equal image ID.
pack_image() (
  local image=$1 root=$2 config=$3 parts digest
  parts=$(mktemp -d)
  trap 'rm -rf "$parts"' EXIT
  tar -C "$root" --sort name --mtime @0 --owner 0 --group 0 --numeric-owner --mode a+rX -cf "$parts/layer.tar" .
  digest=$(openssl sha256 -r "$parts/layer.tar" | cut -d' ' -f1)
  jq --arg architecture "$(architecture)" --arg layer "sha256:$digest" '{
    architecture: $architecture,
    os: "linux",
    config: (.Env = ["PATH=/usr/local/bin:/usr/bin:/bin"] + .Env),
    rootfs: {type: "layers", diff_ids: [$layer]}
  }' <<<"$config" >"$parts/config.json"
  jq -n --arg image "$image" '[{Config: "config.json", RepoTags: [$image], Layers: ["layer.tar"]}]' \
    >"$parts/manifest.json"
  tar -C "$parts" -c manifest.json config.json layer.tar
)
