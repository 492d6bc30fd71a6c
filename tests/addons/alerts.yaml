# For `promtool test rules`. Each case lists all that fires, so it also shows that the other alerts stay quiet.
rule_files: [rules.yaml]
tests:
  - name: a healthy install, with a standby operator, a pool of zero, stray errors and careless callers
    interval: 1m
    input_series:
      - &router {series: fission_router_routes, values: 3+0x30}
      - &leader {series: 'fissile_operator_leader{instance="leader"}', values: 1+0x30}
      - &standby {series: 'fissile_operator_leader{instance="standby"}', values: 0+0x30}
      - &calls {series: 'fission_function_calls_total{function_name="f"}', values: 0+1000x30}
      - {series: fissile_router_operator_connected, values: 1+0x30}
      - {series: fissile_pool_ready_pods, values: 0+0x30}
      - {series: fissile_pool_wanted_pods, values: 0+0x30}
      - {series: 'fissile_call_failures_total{function_name="f", source="platform"}', values: 0+5x30}
      - {series: 'fissile_call_failures_total{function_name="f", source="function"}', values: 0+40x30}
      - {series: 'fissile_call_failures_total{function_name="f", source="caller"}', values: 0+500x30}
      - {series: 'fission_invocation_failures_total{reason="quota_exceeded"}', values: 0+9x30}
      - {series: 'fissile_reconciles_total{result="ok"}', values: 0+9x30}
      - {series: 'fissile_reconciles_total{result="retry"}', values: 0+0x25 1+0x4}
      - {series: 'fissile_cold_start_seconds_bucket{stage="pod", le="1"}', values: 0+9x30}
      - {series: 'fissile_cold_start_seconds_bucket{stage="pod", le="+Inf"}', values: 0+9x30}
    promql_expr_test:
      - expr: &firing count without (alertstate, severity) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []

  - name: the durable role is down
    interval: 1m
    input_series:
      - *router
      - *leader
      - {series: 'fission_invocation_failures_total{reason="durable_unavailable"}', values: 0+1x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 8m, exp_samples: []}
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="FissileDurableUnavailable"}', value: 1}]

  - name: the router is gone
    interval: 1m
    input_series: [*leader]
    promql_expr_test:
      - {expr: *firing, eval_time: 1m, exp_samples: []}
      - {expr: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="FissileRouterDown"}', value: 1}]}

  - name: no operator leads, which is not blamed on the router
    interval: 1m
    input_series: [*router, *standby, &cut-off {series: fissile_router_operator_connected, values: 0+0x30}]
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="FissileOperatorDown"}', value: 1}]}

  - name: a router cannot reach the leader
    interval: 1m
    input_series: [*router, *leader, *cut-off]
    promql_expr_test:
      - {expr: *firing, eval_time: 3m, exp_samples: [{labels: '{alertname="FissileRouterDisconnected"}', value: 1}]}

  - name: each source of failed calls has its own alert
    interval: 1m
    input_series:
      - *router
      - *leader
      - *calls
      - {series: 'fission_function_calls_total{function_name="g"}', values: 0+1000x30}
      - {series: 'fissile_call_failures_total{function_name="f", source="platform"}', values: 0+20x30}
      - {series: 'fissile_call_failures_total{function_name="g", source="function"}', values: 0+60x30}
      - {series: 'fissile_call_failures_total{function_name="h", source="capacity"}', values: 0+1x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="FissilePlatformErrors", function_name="f"}', value: 1}
          - {labels: '{alertname="FissileFunctionErrors", function_name="g"}', value: 1}
          - {labels: '{alertname="FissileFunctionAtCapacity", function_name="h"}', value: 1}

  - name: the operator's troubles fire only once they have lasted
    interval: 1m
    input_series:
      - *router
      - *leader
      - {series: 'fissile_reconciles_total{machine="Function", result="retry"}', values: 0+1x30}
      - {series: 'fissile_pool_ready_pods{environment_name="python"}', values: 0+0x30}
      - {series: 'fissile_pool_wanted_pods{environment_name="python"}', values: 3+0x30}
      - {series: 'fission_function_cold_start_errors_total{function_name="f"}', values: 0+1x30}
      - {series: 'fissile_cold_start_seconds_bucket{stage="fetch", le="8"}', values: 0+1x30}
      - {series: 'fissile_cold_start_seconds_bucket{stage="fetch", le="16"}', values: 0+9x30}
      - {series: 'fissile_cold_start_seconds_bucket{stage="fetch", le="+Inf"}', values: 0+9x30}
    promql_expr_test:
      - {expr: *firing, eval_time: 9m, exp_samples: []}
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="FissileReconcilesFailing", machine="Function"}', value: 1}
          - {labels: '{alertname="FissilePoolEmpty", environment_name="python"}', value: 1}
          - {labels: '{alertname="FissileFunctionNotLoading", function_name="f"}', value: 1}
          - {labels: '{alertname="FissileColdStartsSlow", stage="fetch"}', value: 1}
