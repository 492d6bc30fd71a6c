//! The real HPA controller, fed by the real metrics-server.

use crate::harness::*;

const MAX_SCALE: usize = 3;

#[test]
fn a_function_that_burns_cpu_goes_from_zero_to_max_scale_and_back_with_no_failed_call() {
    let ns = Namespace::new("hpa");
    ns.kubectl(&[
        "wait",
        "--for=condition=Available",
        "--timeout=10s",
        "apiservice/v1beta1.metrics.k8s.io",
    ]);
    // The target is a tenth of a core for each pod. The load burns over half a core, and the
    // trickle almost nothing.
    let scale = json!({"MaxScale": MAX_SCALE, "TargetCPUPercent": 50});
    let spec = json!({"resources": {"requests": {"cpu": "200m"}}, "idletimeout": 5});
    ns.deploy(&[python(0), newdeploy("probe", scale, spec)]);
    let deployment = format!("deployment/{}", ns.part_of("probe", "deployment").name());
    let replicas = || ns.get(&deployment)["spec"]["replicas"].take();
    assert_eq!((replicas(), ns.pods_of("probe")), (json!(0), [].into()));

    ns.call("/probe").text();
    assert_eq!(replicas(), 1);

    // A pod's CPU figure takes two of the kubelet's samples, which are 10 to 20 s apart, and each
    // step needs one.
    let replies = ns.without_a_failed_call("/probe/burn?seconds=0.05", || {
        within(
            seconds(130),
            "the HPA reaches MaxScale",
            replicas,
            |replicas| *replicas == MAX_SCALE,
        );
        ns.wait_serving("probe", MAX_SCALE);
        throughout(
            seconds(6),
            "nothing undoes the HPA's work",
            replicas,
            |replicas| *replicas == MAX_SCALE,
        );
    });
    assert_eq!(pods_behind(&replies).len(), MAX_SCALE);

    let trickle = || {
        ns.call("/probe").text();
        replicas()
    };
    within(
        seconds(150),
        "the HPA is back at one pod",
        trickle,
        |replicas| *replicas == 1,
    );

    within(
        seconds(15),
        "the idle function is scaled to zero",
        replicas,
        |replicas| *replicas == 0,
    );
    // The HPA controller syncs every 5 s.
    throughout(
        seconds(11),
        "the HPA leaves it at zero",
        replicas,
        |replicas| *replicas == 0,
    );
    assert_eq!(ns.pods_of("probe"), [].into());
    ns.call("/probe").text();
}
