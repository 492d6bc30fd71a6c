# shellcheck shell=bash
# The cluster's default storage class. Nothing provisions volumes here, so a few are made beforehand.

offer_volumes() {
  local number
  {
    jq -n '{
      apiVersion: "storage.k8s.io/v1", kind: "StorageClass", provisioner: "kubernetes.io/no-provisioner",
      metadata: {name: "local", annotations: {"storageclass.kubernetes.io/is-default-class": "true"}}
    }'
    for number in 1 2 3 4; do
      mkdir -p "$STATE/volumes/$number"
      jq -n --arg name "local-$number" --arg path "$STATE/volumes/$number" '{
        apiVersion: "v1", kind: "PersistentVolume", metadata: {name: $name},
        spec: {
          storageClassName: "local", capacity: {storage: "10Gi"}, accessModes: ["ReadWriteOnce"], local: {path: $path},
          nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: "kubernetes.io/os", operator: "Exists"}]}]}}
        }
      }'
    done
  } | in_cluster kubectl apply --filename - >/dev/null
}
