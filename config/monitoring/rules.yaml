# What follows `spec:` is also a plain Prometheus rule file. No rule depends on the scrape job's name.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: fissile
spec:
  groups:
    - name: fissile-platform
      rules:
        - alert: FissileRouterDown
          expr: absent(fission_router_routes)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No router is up, so no function can be called.
            remedy: docs/operations.md#fissilerouterdown
        - alert: FissileOperatorDown
          expr: absent(fissile_operator_leader == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No operator leads. Warm calls work; cold starts and changes do not.
            remedy: docs/operations.md#fissileoperatordown
        - alert: FissileRouterDisconnected
          expr: fissile_router_operator_connected == 0 and on () fissile_operator_leader == 1
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: Router {{ $labels.instance }} cannot reach the operator, so its cold starts fail.
            remedy: docs/operations.md#fissilerouterdisconnected
        - alert: FissilePlatformErrors
          expr: |
            sum by (function_namespace, function_name) (rate(fissile_call_failures_total{source="platform"}[5m]))
              / sum by (function_namespace, function_name) (rate(fission_function_calls_total[5m])) > 0.01
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: >-
              {{ $value | humanizePercentage }} of calls to {{ $labels.function_namespace }}/{{ $labels.function_name }}
              reach no pod.
            remedy: docs/operations.md#fissileplatformerrors
        - alert: FissileDurableUnavailable
          expr: sum(rate(fission_invocation_failures_total{reason="durable_unavailable"}[5m])) > 0
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: Asynchronous calls and workflow runs are refused, as the durable role cannot store them.
            remedy: docs/operations.md#fissiledurableunavailable
        - alert: FissileReconcilesFailing
          expr: sum by (machine) (rate(fissile_reconciles_total{result="retry"}[5m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: Writes by the {{ $labels.machine }} state machine keep failing.
            remedy: docs/operations.md#fissilereconcilesfailing
        - alert: FissilePoolEmpty
          expr: fissile_pool_ready_pods == 0 and fissile_pool_wanted_pods > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Environment {{ $labels.environment_namespace }}/{{ $labels.environment_name }} has no pod to claim.
            remedy: docs/operations.md#fissilepoolempty
        - alert: FissileColdStartsSlow
          expr: histogram_quantile(0.9, sum by (stage, le) (rate(fissile_cold_start_seconds_bucket[10m]))) > 10
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: One cold start in ten spends over 10 s in the {{ $labels.stage }} stage.
            remedy: docs/operations.md#fissilecoldstartsslow
    - name: fissile-functions
      rules:
        - alert: FissileFunctionErrors
          expr: |
            sum by (function_namespace, function_name) (rate(fissile_call_failures_total{source="function"}[5m]))
              / sum by (function_namespace, function_name) (rate(fission_function_calls_total[5m])) > 0.05
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: >-
              {{ $value | humanizePercentage }} of calls to {{ $labels.function_namespace }}/{{ $labels.function_name }}
              fail in its own code.
            remedy: docs/operations.md#fissilefunctionerrors
        - alert: FissileFunctionNotLoading
          expr: sum by (function_namespace, function_name) (rate(fission_function_cold_start_errors_total[10m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: New pods keep failing to load {{ $labels.function_namespace }}/{{ $labels.function_name }}.
            remedy: docs/operations.md#fissilefunctionnotloading
        - alert: FissileFunctionAtCapacity
          expr: sum by (function_namespace, function_name) (rate(fissile_call_failures_total{source="capacity"}[5m])) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: Calls to {{ $labels.function_namespace }}/{{ $labels.function_name }} are refused for want of room.
            remedy: docs/operations.md#fissilefunctionatcapacity
