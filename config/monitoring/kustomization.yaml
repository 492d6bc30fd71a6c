# For clusters with prometheus-operator. docs/operations.md says how to use these files without it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: fissile-system
resources:
  - pod-monitor.yaml
  - rules.yaml
  - scraper.yaml
configMapGenerator:
  - name: fissile-dashboard
    files:
      - fissile.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        # What Grafana's dashboard sidecar looks for.
        grafana_dashboard: "1"
