//! What `kubectl apply` accepts and refuses, and what status says about the rest.

use std::fs;

use crate::harness::*;

#[test]
fn each_crd_fits_client_side_apply_and_explains_itself() {
    let ns = Namespace::new("crds");
    let files = fs::read_dir(format!("{ROOT}/crds")).unwrap();
    let manifests = files.map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let crds: Vec<_> = manifests
        .filter(|manifest| manifest.contains("kind: CustomResourceDefinition"))
        .collect();
    let applied = try_kubectl(
        &ns.name,
        &["apply", "--dry-run=server", "--filename=-"],
        &crds.join("\n---\n"),
    )
    .unwrap();
    for plural in [
        "environments",
        "functions",
        "packages",
        "httptriggers",
        "functionservicerecords",
    ] {
        assert_mentions(&applied, &format!("/{plural}.fission.io "));
    }
    assert_mentions(
        &ns.kubectl(&["explain", "function.spec.code"]),
        "plain text",
    );
}

#[test]
fn mistakes_are_refused_at_apply_with_their_cause() {
    let ns = Namespace::new("refusals");
    let strategy = |strategy| {
        function(
            "a",
            json!({"InvokeStrategy": {"ExecutionStrategy": strategy}}),
        )
    };
    let mount = |path| function("a", json!({"secrets": [{"name": "a", "mountPath": path}]}));
    let route = |spec| ns.trigger("a", "a", spec);
    ns.apply(&[environment(
        "existing",
        json!({"version": 2, "poolsize": 0}),
    )]);

    for (mistake, cause) in [
        (
            object("Environment", "a", json!({"runtime": {}})),
            "runtime.image",
        ),
        (environment("a", json!({"version": 4})), "spec.version"),
        (environment("a", json!({"poolsize": -1})), "spec.poolsize"),
        (environment("a", json!({"poolSize": 1})), "unknown field"),
        (
            environment("a", json!({"resources": {"limits": {"memory": "lots"}}})),
            "limits.memory",
        ),
        (
            environment(
                "a",
                json!({"runtime": {"container": {"env": [{"name": "A", "value": true}]}}}),
            ),
            "env[0].value",
        ),
        (
            environment("existing", json!({"version": 3, "poolsize": 0})),
            "version cannot be changed",
        ),
        (
            object("Function", "a", json!({"code": "pass"})),
            "environment.name is required",
        ),
        (
            function("a", json!({"code": ""})),
            "give the source in code",
        ),
        (
            function("a", merged(from_package("a"), json!({"code": "pass"}))),
            "not both",
        ),
        (
            function("a", json!({"concurrency": -1})),
            "spec.concurrency",
        ),
        (
            function("a", json!({"provisionedConcurrency": {"target": -1}})),
            "provisionedConcurrency.target",
        ),
        (strategy(json!({"ExecutorType": "magic"})), "ExecutorType"),
        (
            strategy(json!({"ExecutorType": "newdeploy", "MinScale": 3, "MaxScale": 2})),
            "below MinScale",
        ),
        (
            strategy(json!({"TargetInFlight": 3, "TargetCPUPercent": 50})),
            "takes the HPA's place",
        ),
        (
            hybrid("a", json!({}), json!({"onceOnly": true})),
            "cannot be onceOnly",
        ),
        (
            environment("a", json!({"pool": {"min": 3, "max": 2}})),
            "below min",
        ),
        (environment("a", json!({"pool": {"min": 3}})), "pool.max"),
        (mount("../up"), "relative folder"),
        (mount("/etc"), "relative folder"),
        (
            package(
                "a",
                json!({"literal": "aGk=", "url": "http://example.invalid/a"}),
            ),
            "at most one of",
        ),
        (
            package("a", json!({"literal": "not base64!"})),
            "deployment.literal",
        ),
        (
            package("a", json!({"checksum": {"sum": "abc"}})),
            "checksum.sum",
        ),
        (route(json!({})), "give a path"),
        (route(json!({"relativeurl": "a"})), "must start with '/'"),
        (route(json!({"prefix": "/a/../b"})), "'..' segment"),
        (route(json!({"relativeurl": "/router-healthz"})), "reserved"),
        (
            route(json!({"relativeurl": "/a", "methods": ["FETCH"]})),
            "spec.methods",
        ),
        (
            route(json!({"relativeurl": "/a", "functionref": {"name": ""}})),
            "name is required",
        ),
        (
            route(json!({"relativeurl": "/a", "auth": {"jwt": {}}})),
            "one of secret and jwksUrl",
        ),
        (
            route(json!({"relativeurl": "/a", "auth": {"jwt": {"jwksUrl": "https://a/b"}}})),
            "needs audiences",
        ),
    ] {
        assert_mentions(&ns.try_apply(&[mistake]).expect_err(cause), cause);
    }
}

#[test]
fn a_functions_status_leaves_fissions_cli_a_second_to_stamp_it_after_a_package_edit() {
    let ns = Namespace::new("stamp");
    let stamped = json!({"package": {"packageref": {"resourceversion": "1"}}});
    ns.install(&[
        python(0),
        package("code", literal(PROBE)),
        function("probe", merged(from_package("code"), stamped)),
    ]);
    let read = ns.get("function/probe");
    let edited = std::time::Instant::now();
    ns.apply(&[package("code", literal("def main(): pass"))]);
    let written = ns.wait("function/probe", "has the new revision", |found| {
        found["status"] != read["status"]
    });
    assert!(
        edited.elapsed() >= seconds(1),
        "{:?} {written}",
        edited.elapsed()
    );
    assert_eq!(
        ns.wait_ready("function/probe")["status"]["loadedRevision"],
        written["status"]["revision"]
    );
}

#[test]
fn objects_as_fissions_cli_writes_them_become_ready_and_serve() {
    let ns = Namespace::new("cli");
    let manifests = include_str!("fission_cli.yaml").replace("NAMESPACE", &ns.name);
    try_kubectl(&ns.name, &["create", "--filename=-"], &manifests).unwrap();

    ns.kubectl(&["wait", "--for=create", "--timeout=60s", "fsr/hello"]);
    let objects = [
        "environment/hello",
        "package/hello",
        "function/hello",
        "httptrigger/hello",
        "fsr/hello",
    ];
    ns.kubectl(
        &[
            ["wait", "--for=condition=Ready", "--timeout=60s"].as_slice(),
            &objects,
        ]
        .concat(),
    );
    for object in objects {
        let found = ns.wait_ready(object);
        assert_ne!(
            found.condition("FieldsSupported")["status"],
            "False",
            "a zero value counts as use: {found:#}"
        );
    }
    assert_eq!(ns.call("/hello").text(), "hello");

    let record = ns.wait("fsr/hello", "is Serving", |record| {
        record.phase() == "Serving"
    });
    assert_mentions(
        &ns.kubectl(&["get", "functionservicerecords"]),
        record.text("/status/endpoints/0/address"),
    );
}

#[test]
fn a_function_says_what_it_lacks_and_recovers_once_that_exists() {
    let ns = Namespace::new("references");
    let needs = |spec| merged(json!({"environment": {"name": "lazy"}}), spec);
    let cases = [
        ("no-environment", json!({}), "EnvironmentNotFound"),
        (
            "no-package",
            needs(from_package("absent")),
            "PackageNotFound",
        ),
        (
            "no-secret",
            needs(json!({"secrets": [{"name": "absent"}]})),
            "SecretNotFound",
        ),
        (
            "no-configmap",
            needs(json!({"configmaps": [{"name": "absent"}]})),
            "ConfigMapNotFound",
        ),
    ];
    let mut objects = vec![
        environment("lazy", json!({"poolsize": 0})),
        ns.route("no-environment"),
    ];
    objects.extend(
        cases
            .iter()
            .map(|(name, spec, _)| function(name, spec.clone())),
    );
    objects.push(function(
        "trespasser",
        needs(json!({"secrets": [{"name": "absent", "namespace": "another"}]})),
    ));
    ns.apply(&objects);

    for (name, _, reason) in &cases {
        assert_eq!(
            ns.wait_problem(&format!("function/{name}"), reason).phase(),
            "Waiting"
        );
    }
    assert_eq!(
        ns.wait_problem("function/trespasser", "CrossNamespaceReference")
            .phase(),
        "Invalid"
    );
    let refusal = until(
        "the router knows the route",
        || ns.call("/no-environment"),
        |reply| reply.status != 404,
    );
    assert_mentions(
        &refusal.assert_error(503, "function_unavailable"),
        "EnvironmentNotFound",
    );

    let data = json!({"key": "value"});
    ns.apply(&[
        python(1),
        package("absent", literal(PROBE)),
        secret("absent", data.clone()),
        config_map("absent", data),
    ]);
    for (name, ..) in &cases {
        assert_eq!(ns.wait_ready(&format!("function/{name}")).phase(), "Ready");
    }
    assert_eq!(ns.call("/no-environment").status, 200);
}

#[test]
fn unimplemented_fields_are_stored_and_reported_and_leave_ready_alone() {
    let ns = Namespace::new("unimplemented");
    let objects = [
        (
            environment(
                "python",
                json!({"poolsize": 0, "allowedFunctionsPerContainer": "infinite"}),
            ),
            "allowedFunctionsPerContainer",
        ),
        (
            function("a", json!({"tool": {"description": "Adds."}})),
            "tool",
        ),
        (
            merged(
                package("a", literal(PROBE)),
                json!({"spec": {"buildcmd": "make"}}),
            ),
            "buildcmd",
        ),
        (
            ns.trigger(
                "a",
                "a",
                json!({"prefix": "/a", "functionref": {"functionweights": {"a": 1}}}),
            ),
            "functionweights",
        ),
    ];
    ns.install(&objects.clone().map(|(object, _)| object));
    for (object, field) in objects {
        let found = ns.get(&format!("{}/{}", object.text("/kind"), object.name()));
        assert_has(&found["spec"], object["spec"].clone());
        assert_eq!(
            found.condition("FieldsSupported")["status"],
            "False",
            "{found:#}"
        );
        assert_mentions(found.condition("FieldsSupported").text("/message"), field);
    }
}

#[test]
fn long_names_that_differ_only_at_the_end_stay_apart() {
    let ns = Namespace::new("long-names");
    let names = ["a", "b"].map(|end| format!("{}.{}{end}", "x".repeat(100), "y".repeat(98)));
    let objects = names.iter().flat_map(|name| {
        let code = literal(probe_with(&format!("VERSION = {name:?}")));
        let spec = merged(from_package(name), json!({"environment": {"name": name}}));
        [
            environment(name, json!({})),
            package(name, code),
            function(name, spec),
        ]
    });
    ns.deploy(&objects.collect::<Vec<_>>());

    let [first, second] = names.map(|name| {
        let reply = ns.call(&format!("/{name}"));
        assert_eq!(reply.json()["version"], name);
        ns.wait(&format!("pod/{}", reply.pod()), "is claimed", |pod| {
            pod["metadata"]["labels"]["managed"] == "false"
        })
    });
    for label in ["functionName", "environmentName"] {
        assert_ne!(
            first["metadata"]["labels"][label],
            second["metadata"]["labels"][label]
        );
    }
}
