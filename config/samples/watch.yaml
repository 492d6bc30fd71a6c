# Logs each change to a ConfigMap that is labelled audit=true. Apply hello.yaml first.
apiVersion: fission.io/v1
kind: Function
metadata:
  name: audit
spec:
  environment:
    name: python
  code: |
    from flask import request

    def main():
        print(request.headers["X-Kubernetes-Event-Type"], request.json["metadata"]["name"])
        return ""
---
apiVersion: fission.io/v1
kind: KubernetesWatchTrigger
metadata:
  name: audit
spec:
  type: configmap
  labelselector:
    audit: "true"
  functionref:
    name: audit
