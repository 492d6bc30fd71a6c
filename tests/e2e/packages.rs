//! What the fetcher places in a pod: code in each of its forms, Secrets and ConfigMaps.

use crate::harness::*;

fn returning(function: &str, text: &str) -> String {
    format!("def {function}():\n    return {text:?}\n")
}

#[test]
fn files_and_zips_run_whether_literal_or_downloaded() {
    let ns = Namespace::new("packages");
    let zipped = |text| {
        zip(&[
            ("app.py", "from lib.inner import handler"),
            ("lib/inner.py", &returning("handler", text)),
        ])
    };
    let file = FileServer::new(returning("main", "url-file"));
    let archive = FileServer::new(zipped("url-zip"));
    let cases = [
        (
            "literal-file",
            literal(returning("main", "literal-file")),
            "",
        ),
        ("literal-zip", literal(zipped("literal-zip")), "app.handler"),
        ("url-file", json!({"url": file.url()}), ""),
        ("url-zip", archive.archive(), "app.handler"),
    ];
    let mut objects = vec![python(2)];
    for (name, deployment, entry_point) in &cases {
        let spec = merged(
            from_package(name),
            json!({"package": {"functionName": entry_point}}),
        );
        objects.extend([package(name, deployment.clone()), function(name, spec)]);
    }
    ns.deploy(&objects);
    for (name, ..) in cases {
        assert_eq!(ns.call(&format!("/{name}")).text(), name);
    }
}

#[test]
fn a_wrong_checksum_a_missing_file_and_an_escaping_zip_fail_with_their_cause() {
    let ns = Namespace::new("bad-packages");
    let server = FileServer::new(PROBE);
    let cases = [
        (
            "tampered",
            merged(
                server.archive(),
                json!({"checksum": {"sum": sha256("other code")}}),
            ),
            "sha256",
        ),
        ("missing", json!({"url": server.url() + "-missing"}), "404"),
        (
            "escaping",
            literal(zip(&[("main.py", PROBE), ("../outside.py", "")])),
            "../outside.py",
        ),
    ];
    let mut objects = vec![python(2)];
    for (name, deployment, _) in &cases {
        objects.extend([
            package(name, deployment.clone()),
            function(name, from_package(name)),
        ]);
    }
    ns.deploy(&objects);
    for (name, _, cause) in cases {
        ns.call(&format!("/{name}"))
            .assert_error(500, "specialization_failed");
        let failed = ns.wait_problem(&format!("function/{name}"), "FetchFailed");
        assert_eq!(failed.phase(), "Failed");
        assert_mentions(
            &failed
                .condition("Ready")
                .text("/message")
                .to_lowercase()
                .replace('-', ""),
            cause,
        );
    }
}

#[test]
fn keeparchive_hands_any_runtime_the_zip_as_one_file() {
    let ns = Namespace::new("keeparchive");
    let archive = zip(&[("Main.class", "bytecode")]);
    let runtime =
        json!({"container": {"command": ["python3", "-c", include_str!("recording_runtime.py")]}});
    ns.deploy(&[
        environment(
            "python",
            json!({"keeparchive": true, "runtime": runtime, "terminationGracePeriod": 1}),
        ),
        package("jar", literal(&archive)),
        function(
            "jar",
            merged(
                from_package("jar"),
                json!({"package": {"functionName": "com.example.Main"}}),
            ),
        ),
    ]);
    let expected = json!({
        "path": "/v2/specialize",
        "request": {"filepath": "/userfunc/deployarchive", "functionName": "com.example.Main"},
        "sha256": sha256(archive),
    });
    assert_has(&ns.call("/jar").json(), expected);
}

#[test]
fn a_version_1_environment_loads_one_file_and_honours_poolsize() {
    let ns = Namespace::new("version-1");
    ns.deploy(&[
        environment("python", json!({"version": 1, "poolsize": 1})),
        function("probe", json!({})),
    ]);
    assert_eq!(ns.pods("").len(), 1);
    assert_eq!(ns.call("/probe/read?path=/userfunc/user").text(), PROBE);
}

#[test]
fn secrets_and_config_maps_appear_where_fission_puts_them() {
    let ns = Namespace::new("mounts");
    let binary = [0, 159, 146, 150, 255];
    let spec = json!({
        "secrets": [{"name": "login"}, {"name": "tls", "mountPath": "certs/server"}],
        "configmaps": [
            {"name": "settings", "namespace": ns.name},
            {"name": "flags", "mountPath": "flags"},
        ],
    });
    ns.deploy(&[
        python(1),
        secret("login", json!({"password": "open sesame"})),
        secret("tls", json!({"tls.key": "private"})),
        secret("unreferenced", json!({"key": "value"})),
        merged(
            config_map("settings", json!({"colour": "blue"})),
            json!({"binaryData": {"logo": base64(binary)}}),
        ),
        config_map("flags", json!({"empty": ""})),
        function("probe", spec),
    ]);

    let password = format!("/secrets/{}/login/password", ns.name);
    for (path, content) in [
        (password.clone(), b"open sesame".as_slice()),
        ("/secrets/certs/server/tls.key".into(), b"private"),
        (format!("/configs/{}/settings/colour", ns.name), b"blue"),
        (format!("/configs/{}/settings/logo", ns.name), &binary),
        ("/configs/flags/empty".into(), b""),
    ] {
        let reply = ns.call(&format!("/probe/read?path={path}"));
        assert_eq!(
            (reply.status, reply.body.as_slice()),
            (200, content),
            "{path}"
        );
    }
    assert_eq!(
        ns.call("/probe/files?under=/secrets").json(),
        json!(["/secrets/certs/server/tls.key", password])
    );

    let visible = ns.kubectl(&["get", "fissile,replicasets,pods,events", "--output=json"]);
    assert!(
        !visible.contains("open sesame") && !visible.contains(&base64("open sesame")),
        "{visible}"
    );
}
