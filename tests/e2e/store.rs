//! Who can read and write the store, and the ports that Fission's CLI reaches by port-forward.

use std::net::{SocketAddr, TcpStream};

use crate::{
    harness::*,
    replicas::{address, https},
};

const READER: &str = "import os\ndef main():\n    return str(os.path.getsize(os.path.dirname(__file__) + '/data'))\n";

/// The status of a call to the store's Service, whose certificate must be from the operator's CA.
fn ask_store(method: &str, query: &str) -> u16 {
    let ca = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &ca,
        kubectl_json(SYSTEM, &["get", "configmap/fissile-ca"]).text("/data/ca.crt"),
    )
    .unwrap();
    let url = format!("https://store.{SYSTEM}.svc/v1/archive?{query}");
    https(
        &url,
        &["--request", method, "--cacert", ca.path().to_str().unwrap()],
    )
    .0
}

#[test]
fn an_editor_uploads_to_its_own_namespace_and_nobody_else_can_read_or_write_there() {
    let ns = Namespace::new("upload");
    let user = Workspace::of_editor(&ns);
    ns.install(&[python(1)]);
    user.write("large/main.py", READER);
    user.write_noise("large/data", 2_000_000);
    let deployed = user.fissile(&format!("deploy large --host {}", ns.name));
    assert_mentions(deployed.ok(), "function/large is Ready");
    assert_mentions(&deployed.err, "uploading 2.0 MB: 100%");
    assert_eq!(ns.call("/large").text(), "2000000");
    assert!(!user.fissile("deploy large").err.contains("uploading"));

    let url = ns
        .get("package/large")
        .text("/spec/deployment/url")
        .to_owned();
    let sha256 = url.strip_prefix("store://").unwrap();
    let neighbour = "default";
    let id = format!("{sha256}.{}", ns.name);
    for (method, query) in [
        ("GET", format!("id={id}")),
        ("GET", String::new()),
        ("DELETE", format!("id={id}")),
        ("POST", String::new()),
    ] {
        assert_eq!(ask_store(method, &query), 403, "{method} {query}");
    }
    let plain = format!("http://{}/healthz", address(&role_pods("store")[0], 8443));
    assert_eq!(https(&plain, &[]).0, 0, "the store answers in the clear");
    ns.kubectl(&[
        "annotate",
        "package/large",
        &format!("fissile.io/upload={sha256}"),
    ]);
    let package = ns.wait("package/large", "has a grant", |found| {
        found["status"]["upload"].is_object()
    });
    let with_grant = |method, id: &str| {
        ask_store(
            method,
            &format!("id={id}&grant={}", package.text("/status/upload/grant")),
        )
    };
    assert_eq!(
        [
            with_grant("GET", &id),
            with_grant("PUT", &format!("{sha256}.{neighbour}")),
            with_grant("PUT", &id)
        ],
        [403, 403, 400]
    );

    // The same words in another namespace name nothing, and naming this one is refused.
    for (name, url, reason) in [
        ("digest", url.clone(), "ArchiveMissing"),
        (
            "id",
            format!("http://store/v1/archive?id={id}"),
            "InvalidArchive",
        ),
    ] {
        let name = format!("{}-{name}", ns.name);
        try_kubectl(
            neighbour,
            &["create", "--filename=-"],
            &crate::harness::package(&name, json!({"url": url})).to_string(),
        )
        .unwrap();
        let judged = |found: &Value| found.condition("Ready").is_object();
        let found = until(
            "it is judged",
            || kubectl_json(neighbour, &["get", &format!("package/{name}")]),
            judged,
        );
        kubectl(neighbour, &["delete", "package", &name]);
        assert_eq!(found.condition("Ready")["reason"], reason);
    }
}

/// Forwards as Fission's CLI does: to a pod with this label, and the last port of the first Service
/// that has it.
fn forward_to(application: &str) -> (Background, SocketAddr) {
    let selector = format!("application={application}");
    let [pods, services] = ["pods", "services"]
        .map(|kind| kubectl_json(SYSTEM, &["get", kind, "--selector", &selector]));
    let port = services.list("/items/0/spec/ports").last().unwrap()["targetPort"].clone();
    let port: u16 = serde_json::from_value(port).unwrap();
    let pod = &pods["items"][0];
    assert!(
        TcpStream::connect_timeout(&address(pod, port), seconds(5)).is_err(),
        "port {port} is open to other pods"
    );
    forward(&format!("pod/{}", pod.name()), port)
}

#[test]
fn fissions_upload_and_test_calls_work_through_a_port_forward_alone() {
    let ns = Namespace::new("forwarded");
    let (_tunnel, store) = forward_to("fission-storage");
    let code = probe_with(&format!("# {}", ns.name));
    let form = format!(
        "--edge\r\nContent-Disposition: form-data; name=\"uploadfile\"; filename=\"f\"\r\n\r\n\
         {code}\r\n--edge--\r\n"
    );
    let upload = Call::new("POST", store, "/v1/archive")
        .header("content-type", "multipart/form-data; boundary=edge");
    let id = upload.body(form).send().json()["id"].take();
    let target = format!("/v1/archive?id={}", id.text(""));
    assert_eq!(
        Call::new("HEAD", store, &target)
            .send()
            .header("x-fission-storagetype"),
        "local"
    );
    assert_eq!(Call::new("GET", store, &target).send().text(), code);
    assert!(
        Call::new("GET", store, "/v1/archive")
            .send()
            .json()
            .list("")
            .contains(&id)
    );

    let archive = json!({
        "type": "url",
        "url": format!("http://store.{SYSTEM}{target}"),
        "checksum": {"sum": sha256(&code)},
    });
    let names = ["a", "b", "c"];
    ns.install(
        &[
            &[python(1), package("code", archive)][..],
            &names.map(|name| function(name, from_package("code"))),
        ]
        .concat(),
    );
    let (_tunnel, router) = forward_to("fission-router");
    let call = |path: &str| {
        Call::new(
            "GET",
            router,
            &format!("/fission-function/{}/{path}", ns.name),
        )
        .send()
    };
    // Some of them are likely to be at home on the other router.
    for name in names {
        let cold = call(&format!("{name}/below?a=1"));
        let warm = call(name);
        assert_has(&cold.json(), json!({"path": "/below", "query": "a=1"}));
        assert_mentions(cold.header("x-fissile-cold-start"), "load=");
        assert_eq!(
            (warm.status, warm.header("x-fissile-cold-start")),
            (200, "")
        );
    }
    call("a/v2/specialize").assert_error(403, "reserved_path");
    call("absent").assert_error(404, "route_not_found");
    assert_eq!(Call::new("DELETE", store, &target).send().status, 200);
    assert_eq!(Call::new("GET", store, &target).send().status, 404);
}
