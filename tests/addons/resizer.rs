//! A real function with a native dependency, under large uploads.

use std::fs;

use crate::{harness::*, replicas::*};

const SIDE: usize = 3163;
const UPLOADS: usize = 20;

#[test]
fn pillow_resizes_20_concurrent_uploads_of_30_mb_from_cold_in_bounded_router_memory() {
    let ns = Namespace::exclusive("resizer");
    let wheels = fs::read_dir(std::env::var("FISSILE_CACHE_DIR").unwrap() + "/wheels")
        .expect("run hack/addons");
    let wheel = wheels
        .map(|entry| entry.unwrap().path())
        .max()
        .expect("run hack/addons");
    let index = python_index(
        "pillow",
        (
            wheel.file_name().unwrap().to_string_lossy().into(),
            fs::read(wheel).unwrap(),
        ),
    );
    let url = format!("http://{INDEX_LOGIN}@{}/simple", index.address);
    let host = index.address.to_string();
    let settings = builder(
        PYTHON_IMAGE,
        &[("PIP_INDEX_URL", &url), ("PIP_TRUSTED_HOST", &host)],
    );
    ns.install(&[environment(
        "python",
        merged(settings, json!({"poolsize": 2})),
    )]);
    let deployed = Workspace::of_editor(&ns).fissile(&format!(
        "deploy {ROOT}/config/samples/resizer --host {}",
        ns.name
    ));
    deployed.ok();
    assert_mentions(&deployed.err, "Successfully installed pillow");
    ns.kubectl(&[
        "patch",
        "function/resizer",
        "--type=merge",
        r#"--patch={"spec": {"concurrency": 4}}"#,
    ]);
    ns.wait_ready("function/resizer");
    // The deploy has had one pod load the code.
    ns.kubectl(&["delete", "pods", "--selector=functionName=resizer"]);
    ns.wait("fsr/resizer", "is Cold", |record| record.phase() == "Cold");

    let mut image = format!("P6 {SIDE} {SIDE} 255\n").into_bytes();
    image.resize(image.len() + SIDE * SIDE * 3, 200);
    let routers = Replicas::settled().routers;
    let before = routers.each_ref().map(reset_peak_memory);
    for reply in in_parallel(UPLOADS, |_| {
        ns.request("POST", "/resizer?width=100")
            .body(image.clone())
            .send()
    }) {
        assert_eq!(
            (reply.status, reply.header("content-type")),
            (200, "image/png"),
            "{reply:?}"
        );
        assert_eq!(reply.body[16..24], [0, 0, 0, 100, 0, 0, 0, 100]);
    }
    let after = routers.each_ref().map(peak_memory);
    eprintln!(
        "{UPLOADS} uploads of {} bytes took the routers from {before:?} to at most {after:?} bytes",
        image.len()
    );
    // Less than one of the bodies.
    assert!(
        after
            .iter()
            .zip(before)
            .all(|(after, before)| after.saturating_sub(before) < 30_000_000)
    );
}
