//! Which namespace answers a host and path.

use crate::{harness::*, replicas::Replicas};

/// A test's second namespace.
struct Neighbour(Namespace);

impl Drop for Neighbour {
    fn drop(&mut self) {
        if let Err(complaint) = try_kubectl(
            &self.0.name,
            &["delete", "namespace", &self.0.name, "--wait=false"],
            "",
        ) {
            eprintln!("namespace {} was left behind: {complaint}", self.0.name);
        }
    }
}

#[test]
fn staging_never_answers_for_production_through_edits_a_change_of_leader_and_a_reservation() {
    let production = Namespace::exclusive("production");
    let Neighbour(staging) =
        &Neighbour(Namespace::lasting(&format!("{}-staging", production.name)));
    let path = format!("/{}", production.name);
    let route = |ns: &Namespace, host: &str| {
        ns.trigger("shop", "probe", json!({"host": host, "relativeurl": path}))
    };
    let answering = |host: &str| {
        let reply = Call::new("GET", *ROUTER, &path).header("host", host).send();
        let namespace = || {
            reply
                .json()
                .text("/headers/x-fission-function-namespace")
                .to_owned()
        };
        if reply.status == 404 {
            "nobody".to_owned()
        } else {
            namespace()
        }
    };
    let expect = |host: &str, namespace: &str| {
        let ten_times = || (0..10).map(|_| answering(host)).collect::<Vec<_>>();
        within(
            seconds(5),
            &format!("{namespace} answers {host}"),
            ten_times,
            |all| all.iter().all(|it| it == namespace),
        );
    };
    staging.apply(&[python(1), function("probe", json!({}))]);
    production.install(&[
        python(1),
        function("probe", json!({})),
        route(&production, ""),
    ]);

    let annotations =
        json!({"metadata": {"name": "check", "annotations": {"fissile.io/check-route": "shop"}}});
    staging.apply(&[merged(route(staging, ""), annotations), route(staging, "")]);
    staging.wait("httptrigger/check", "foresees it", |it| {
        it.condition("RouteAdmitted")["reason"] == "RouteConflict"
    });
    staging.wait_problem("httptrigger/shop", "RouteConflict");
    production.install(&[route(&production, "shop.test")]);
    expect("shop.test", &production.name);
    expect("other.test", "nobody");

    kubectl(
        SYSTEM,
        &[
            "delete",
            "pod",
            Replicas::settled().leader.name(),
            "--wait=false",
        ],
    );
    production.install(&[route(&production, "")]);
    expect("other.test", &production.name);
    production.kubectl(&["delete", "httptrigger/shop"]);
    staging.wait("httptrigger/shop", "says how to try again", |it| {
        it.condition("Ready")
            .text("/message")
            .contains("to try again: kubectl annotate")
    });
    expect("shop.test", "nobody");
    staging.kubectl(&["annotate", "httptrigger/shop", "fissile.io/refused-"]);
    staging.wait_ready("httptrigger/shop");
    expect("shop.test", &staging.name);

    let reserved = json!([{"host": "shop.test", "namespaces": [production.name]}]);
    let _settings = Settings::apply(&production, json!({"reservedHosts": reserved}));
    expect("shop.test:8080", "nobody");
    production.install(&[route(&production, "shop.test")]);
    staging.apply(&[route(staging, "shop.test")]);
    staging.wait_problem("httptrigger/shop", "HostReserved");
    staging.install(&[route(staging, "staging.shop.test")]);
    expect("shop.test", &production.name);
    expect("staging.shop.test", &staging.name);
    Replicas::settled();
}
