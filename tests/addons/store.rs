//! The store under large archives, a crash and collection: on its volume, and in a real S3 server.

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use crate::{harness::*, replicas::*};

const SIZER: &str = "import os\ndef main():\n    return str(os.path.getsize(os.path.dirname(__file__) + '/data'))\n";
/// Besides the program's own pages, of which an unoptimized build has over 40 MB.
const MEMORY_LIMIT: u64 = 30_000_000;

fn store_pod() -> Value {
    role_pods("store").remove(0)
}

fn archives() -> Option<f64> {
    metric(&store_pod(), "fission_archives", "")
}

/// Uploads 500 MB, kills the store as soon as that is acknowledged, and has a function download it.
fn large_archive_survives_a_crash_and_is_collected(ns: &Namespace) {
    let user = Workspace::of_editor(ns);
    ns.install(&[python(1)]);
    user.write("code/main.py", SIZER);
    user.write_noise("code/data", 500_000_000);
    user.shell("cd code && python3 -c \"import zipfile; z = zipfile.ZipFile('../large.zip', 'w'); z.write('main.py'); z.write('data')\"").ok();
    fs::remove_file(user.path("code/data")).unwrap();
    until("earlier archives have been collected", archives, |count| {
        *count == Some(0.0)
    });
    user.fissile(&format!("deploy large.zip --env python --host {}", ns.name))
        .ok();
    let pod = store_pod();
    let uploading = peak_data(&store_pod());
    run(&signal_command(&pod, "KILL"));
    assert_eq!(ns.call("/large").text(), "500000000");
    let restarted = until("the store has restarted", store_pod, |found| {
        container(found) != container(&pod)
    });
    let downloading = peak_data(&restarted);
    eprintln!("the store's peak memory: {uploading} bytes uploading, {downloading} downloading");
    assert!(uploading.max(downloading) < MEMORY_LIMIT);

    until("it is counted", archives, |count| *count == Some(1.0));
    throughout(
        seconds(15),
        "it is kept while a Package names it",
        archives,
        |count| *count == Some(1.0),
    );
    // The Function's last good release names it too.
    ns.kubectl(&["delete", "function/large", "package/large"]);
    throughout(
        seconds(8),
        "it is kept for the grace period",
        archives,
        |count| *count == Some(1.0),
    );
    until("it is collected", archives, |count| *count == Some(0.0));
}

#[test]
fn on_a_volume() {
    let ns = Namespace::exclusive("volume");
    let _settings = Settings::apply(&ns, json!({"store": {"graceSeconds": 10}}));
    wait_until_settled("store");
    large_archive_survives_a_crash_and_is_collected(&ns);
}

#[test]
fn in_s3() {
    let ns = Namespace::exclusive("s3");
    let folder = tempfile::tempdir().unwrap();
    let keys = json!([{"accessKey": "fissile", "secretKey": "s3cret"}]);
    let identities = json!({
        "identities": [
            {"name": "fissile", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]},
        ],
    });
    fs::write(folder.path().join("s3.json"), identities.to_string()).unwrap();
    let ip = format!("-ip={}", *NODE);
    let flags = [
        "server",
        "-dir=.",
        &ip,
        "-s3",
        "-s3.config=s3.json",
        "-master.telemetry=false",
        "-volume.max=64",
        "-master.volumeSizeLimitMB=256",
    ];
    let _server = Daemon::start(
        Command::new("weed").args(flags).current_dir(&folder),
        (*NODE, 8333).into(),
    );
    let mut shell = Command::new("weed")
        .args(["shell", &format!("-master={}:9333", *NODE)])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    shell
        .stdin
        .take()
        .unwrap()
        .write_all(b"s3.bucket.create -name archives\n")
        .unwrap();
    assert!(shell.wait().unwrap().success());

    let login = |key| {
        secret(
            "s3",
            json!({"AWS_ACCESS_KEY_ID": "fissile", "AWS_SECRET_ACCESS_KEY": key}),
        )
        .to_string()
    };
    let s3 =
        json!({"bucket": "archives", "endpoint": format!("http://{}:8333", *NODE), "secret": "s3"});
    let settings = json!({"s3": s3, "graceSeconds": 10});
    try_kubectl(SYSTEM, &["apply", "--filename=-"], &login("wrong")).unwrap();
    let _settings = Settings::apply(&ns, json!({"store": settings}));
    ns.wait(
        "platform/default",
        "says that S3 refuses the key",
        |found| {
            found
                .condition("StoreReady")
                .text("/message")
                .contains("SignatureDoesNotMatch")
        },
    );
    try_kubectl(SYSTEM, &["apply", "--filename=-"], &login("s3cret\n")).unwrap();
    kubectl(SYSTEM, &["delete", "pod", store_pod().name()]);
    wait_until_settled("store");
    large_archive_survives_a_crash_and_is_collected(&ns);
}

#[test]
fn a_build_result_of_300_mb_streams() {
    let ns = Namespace::new("large-build");
    let script = r#"mkdir "$DEPLOY_PKG" && cp main.py "$DEPLOY_PKG" && head -c 300000000 /dev/urandom > "$DEPLOY_PKG/data""#;
    let limited = json!({
        "image": BUSYBOX_IMAGE,
        "command": "sh make.sh",
        "container": {"resources": {"limits": {"memory": "100Mi"}}},
    });
    let package = source_package(
        "large",
        &[("main.py", SIZER), ("make.sh", script)],
        json!({}),
    );
    ns.apply(&[environment("python", json!({"builder": limited})), package]);
    within(
        seconds(180),
        "it is built",
        || ns.get("package/large"),
        Value::is_ready,
    );
    ns.deploy(&[function("large", from_package("large"))]);
    assert_eq!(ns.call("/large").text(), "300000000");
}
