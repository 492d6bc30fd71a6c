# shellcheck shell=bash
# Runs OLM in the local cluster from the programs in OLM_DIR, and gives it bundles and catalogs to install from.
# SCRATCH is a folder for files that last one run.

OLM_PROGRAMS=(olm catalog cpb opm validate-bundle)
OLM_IMAGE=fissile.local/olm:dev

require_olm() {
  local program
  [[ -n ${OLM_DIR:-} ]] || die "set OLM_DIR to a folder that holds ${OLM_PROGRAMS[*]} and crds/: see hack/test-olm --help"
  OLM_DIR=$(readlink -m "$OLM_DIR")
  for program in "${OLM_PROGRAMS[@]}"; do
    [[ -f $OLM_DIR/$program && -x $OLM_DIR/$program ]] || die "OLM_DIR ($OLM_DIR) lacks the program $program"
    if [[ $program != validate-bundle && $(ldd "$OLM_DIR/$program" 2>&1) == *'=>'* ]]; then
      die "$OLM_DIR/$program runs in an image that has no libraries, so it must be linked statically"
    fi
  done
  compgen -G "$OLM_DIR/crds/*.yaml" >/dev/null || die "OLM_DIR ($OLM_DIR) lacks OLM's CRDs, as crds/*.yaml"
}

# load_image IMAGE ROOT CONFIG: loads it and prints its reference by digest. OLM always pulls a bundle or a catalog that
# is named by a tag, and this cluster has nowhere to pull from.
load_image() {
  local image=$1 pinned
  pack_image "$@" | "$REPO/hack/cluster" load -
  pinned=${image%:*}@$(in_cluster ctr images list "name==$image" | awk 'NR == 2 { print $3 }')
  in_cluster ctr images tag "$image" "$pinned" >/dev/null
  echo "$pinned"
}

# load_bundle VERSION FOLDER
load_bundle() { load_image "fissile.local/bundle:$1" "$2" '{}'; }

# load_catalog VERSION FOLDER
load_catalog() {
  local root=$SCRATCH/catalog-$1
  install -D "$OLM_DIR/opm" "$root/bin/opm"
  mkdir -m 1777 "$root/tmp"
  cp --recursive "$2" "$root/configs"
  load_image "fissile.local/catalog:$1" "$root" '{"Entrypoint": ["/bin/opm"], "Cmd": ["serve", "/configs"], "User": "1001"}'
  rm -r "$root"
}

# olm_controller PROGRAM ARG...: each exits on purpose at times, so it needs a kubelet to start it again.
olm_controller() {
  in_cluster kubectl --namespace olm run "$1" --image $OLM_IMAGE --command -- "/bin/$1" --namespace olm "${@:2}" >/dev/null
}

start_olm() {
  local root=$SCRATCH/olm
  say "Starting OLM"
  add_busybox "$root"
  install "$OLM_DIR"/{olm,catalog,cpb,opm} "$root/bin/"
  load_image $OLM_IMAGE "$root" '{"User": "1001"}' >/dev/null
  rm -r "$root"
  in_cluster kubectl create --filename "$OLM_DIR/crds" >/dev/null
  in_cluster kubectl wait --for condition=Established --timeout 60s --filename "$OLM_DIR/crds" >/dev/null
  # OLM's own manifests also give it every right.
  in_cluster kubectl create --filename - >/dev/null <<END
apiVersion: v1
kind: Namespace
metadata: {name: olm}
---
apiVersion: operators.coreos.com/v1
kind: OLMConfig
metadata: {name: cluster}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: olm}
roleRef: {kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: default, namespace: olm}]
END
  in_cluster kubectl --namespace olm wait --for create --timeout 30s serviceaccount/default >/dev/null
  olm_controller olm
  olm_controller catalog --opmImage $OLM_IMAGE --util-image $OLM_IMAGE --configmapServerImage $OLM_IMAGE --set-workload-user-id
}
