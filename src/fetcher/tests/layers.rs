use std::{
    fs::{self, File, FileTimes},
    time::{Duration, SystemTime},
};

use serde_json::json;

use super::pod::{OUR_FEATURES, Pod, SPECIALIZE, assignment, eventually, inline, layer};
use crate::{
    api::reason::Reason,
    fetcher::{
        saved::Saved,
        stack::{Hints, Stack},
    },
    protocol::{
        fetcher::{Assignment, Blob, PodState},
        layers::Layer,
        obtain::staging_path,
    },
    support::testing::zip_of,
};

fn library() -> Layer {
    layer("lib", &[("core/a.py", "a"), ("tests/b.py", "b")])
}

/// The root and `core` of [`library`].
fn first_folders() -> Vec<Blob> {
    vec![Blob(vec![0b011].into())]
}

async fn until_saved_as_loaded(pod: &Pod) {
    eventually(|| Saved::read(&pod.volumes.state).is_some_and(|it| it.loaded_by.is_some())).await;
}

#[tokio::test]
async fn a_function_with_no_layers_hears_nothing_of_them() {
    let mut pod = Pod::generic(OUR_FEATURES).await;
    pod.assign(assignment(&[]));
    assert_eq!(pod.load().await.get("layers"), None);
    assert_eq!(fs::read_dir(&pod.volumes.code).unwrap().count(), 1);
}

#[tokio::test]
async fn node_modules_are_merged_and_an_earlier_layer_wins() {
    let first = layer(
        "first",
        &[
            ("node_modules/both/index.js", "first"),
            ("node_modules/@scope/a/index.js", "a"),
        ],
    );
    let mut second = layer("second", &[]);
    second.code = inline(zip_of(&[
        ("node_modules/both/index.js", "second"),
        ("node_modules/both/extra.js", "second"),
        ("node_modules/@scope/b/index.js", "b"),
    ]));
    let mut pod = Pod::generic(OUR_FEATURES).await;
    pod.assign(Assignment {
        code: inline(zip_of(&[("index.js", "")])),
        ..assignment(&[first, second])
    });
    let told = pod.load().await;
    let folders = [pod.path("layers/0"), pod.path("layers/1")];
    assert_eq!(told["layers"], json!(folders));
    assert_eq!(told.get("pending"), None);
    assert_eq!(pod.read("node_modules/both/index.js"), "first");
    assert!(!pod.path("node_modules/both/extra.js").exists());
    assert_eq!(pod.read("node_modules/@scope/a/index.js"), "a");
    assert_eq!(
        pod.read("deployarchive/node_modules/@scope/b/index.js"),
        "b"
    );
}

#[tokio::test]
async fn another_runtime_finds_whole_layers_in_the_folder_of_the_code() {
    let later = layer("later", &[("core/a.py", "later"), ("own.py", "later")]);
    let mut pod = Pod::generic("").await;
    pod.assign(Assignment {
        code: inline(zip_of(&[("own.py", "own")])),
        first_folders: first_folders(),
        ..assignment(&[library(), later])
    });
    let told = pod.load().await;
    assert_eq!((told.get("layers"), told.get("pending")), (None, None));
    assert_eq!(pod.read("deployarchive/own.py"), "own");
    assert_eq!(pod.read("deployarchive/core/a.py"), "a");
    assert_eq!(pod.read("deployarchive/tests/b.py"), "b");
}

#[tokio::test]
async fn a_layer_that_cannot_be_given_is_named_with_the_cause() {
    let holding = |content: &[u8]| {
        let code = inline(content);
        assignment(&[Layer { code, ..library() }])
    };
    let plain = assignment(&[library()]);
    let version_1 = Assignment {
        interface: 1,
        ..plain.clone()
    };
    let cut_short = holding(b"\x89FSLAYR\x01");
    for (features, assignment, reason, cause) in [
        ("", plain, Reason::LoadFailed, "the code is a single file"),
        (OUR_FEATURES, version_1, Reason::LoadFailed, "version is 1"),
        (OUR_FEATURES, holding(b"x"), Reason::FetchFailed, "a zip"),
        (OUR_FEATURES, cut_short, Reason::FetchFailed, "cut short"),
    ] {
        let pod = Pod::generic(features).await;
        pod.assign(assignment);
        let PodState::Failed(_, problem) = pod.outcome().await else {
            panic!("{:?}", pod.report());
        };
        assert_eq!(problem.reason, reason);
        let message = problem.message;
        assert!(
            message.contains("lib") && message.contains(cause),
            "{message}"
        );
    }
}

#[tokio::test]
async fn what_one_pod_has_used_comes_first_in_the_next() {
    let mut pod = Pod::generic(OUR_FEATURES).await;
    pod.assign(assignment(&[library()]));
    let call = pod.call(SPECIALIZE).await;
    // As a read would, whatever the mount's options.
    let read = FileTimes::new().set_accessed(SystemTime::now() + Duration::from_secs(5));
    let file = File::open(pod.path("layers/0/core/a.py")).unwrap();
    file.set_times(read).unwrap();
    call.answer(200, "");
    pod.call("ask imports").await.answer(200, json!(["core.a"]));
    let usage = pod.until(|it| it.usage.is_some()).await.usage.unwrap();
    assert_eq!(usage.imports, ["core.a"]);
    assert_eq!(usage.folders, first_folders());

    let mut next = Pod::generic(OUR_FEATURES).await;
    next.assign(Assignment {
        first_folders: usage.folders,
        ..assignment(&[library()])
    });
    let list = next.path("layers/pending.json");
    assert_eq!(next.load().await["pending"], json!(list));
    eventually(|| !list.exists()).await;
    assert_eq!(next.read("layers/0/tests/b.py"), "b");
}

#[tokio::test]
async fn layers_that_cannot_be_completed_stay_pending_and_end_the_pod() {
    let blocked_pod = async || {
        let pod = Pod::generic(OUR_FEATURES).await;
        fs::create_dir_all(staging_path(&pod.volumes.layer(0))).unwrap();
        pod
    };
    let pod = blocked_pod().await;
    let hints = Hints {
        first_folders: &first_folders(),
        waits_for: &[".py".to_owned()],
    };
    let stack = Stack::place(&pod.volumes, &[library()], &[], hints).await;
    stack.unwrap().finishing.failure().await;
    let lacking = json!([pod.path("layers/0/tests")]);
    assert_eq!(pod.read("layers/pending.json"), lacking.to_string());
    assert_eq!(pod.read("layers/0/core/a.py"), "a");

    let pod = blocked_pod().await;
    pod.assign(Assignment {
        first_folders: first_folders(),
        ..assignment(&[library()])
    });
    let PodState::Failed(_, problem) = pod.outcome().await else {
        panic!("{:?}", pod.report());
    };
    assert!(problem.message.contains("Package \"lib\""), "{problem}");
    assert!(pod.volumes.pending().exists());
}

#[test]
fn a_pod_is_lost_if_its_layers_fail_after_the_load() {
    // With one blocking thread, the test decides when the rest of the files is written.
    let threads = tokio::runtime::Builder::new_current_thread()
        .max_blocking_threads(1)
        .enable_all()
        .build();
    threads.unwrap().block_on(async {
        let mut pod = Pod::generic("layers").await;
        fs::create_dir_all(staging_path(&pod.volumes.layer(0))).unwrap();
        let first_gate = hold_blocking_thread();
        pod.assign(Assignment {
            first_folders: first_folders(),
            ..assignment(&[library()])
        });
        // The unpacking is queued by now, so the second gate comes between it and the rest.
        pod.until(|it| matches!(it.state, PodState::Loading(_)))
            .await;
        let second_gate = hold_blocking_thread();
        drop(first_gate);
        pod.load().await;
        assert!(!pod.path("layers/0/tests/b.py").exists());
        drop(second_gate);
        pod.until(|it| matches!(it.state, PodState::Lost(_))).await;
        assert!(pod.volumes.pending().exists());
    });
}

/// Until the result is dropped.
fn hold_blocking_thread() -> std::sync::mpsc::Sender<()> {
    let (gate, closed) = std::sync::mpsc::channel();
    tokio::task::spawn_blocking(move || closed.recv());
    gate
}

#[tokio::test]
async fn a_restarted_fetcher_keeps_the_pod_unless_files_were_pending() {
    let mut pod = Pod::generic("layers").await;
    pod.assign(assignment(&[library()]));
    pod.load().await;
    until_saved_as_loaded(&pod).await;
    pod.restart_fetcher().await;
    assert!(matches!(pod.outcome().await, PodState::Loaded(_)));

    fs::write(pod.volumes.pending(), "[]").unwrap();
    pod.restart_fetcher().await;
    assert!(matches!(pod.outcome().await, PodState::Lost(_)));
    assert!(pod.volumes.pending().exists());
}

#[tokio::test]
async fn a_deployments_pod_gets_its_layers_whole_after_every_restart() {
    let modules = layer("modules", &[("node_modules/a/index.js", "a")]);
    let fixed = Assignment {
        code: inline(zip_of(&[("index.js", "")])),
        first_folders: first_folders(),
        ..assignment(&[library(), modules])
    };
    let mut pod = Pod::start("layers", Some(fixed)).await;
    let told = pod.load().await;
    assert_eq!(told["layers"].as_array().unwrap().len(), 2);
    assert_eq!(told.get("pending"), None);
    until_saved_as_loaded(&pod).await;

    pod.restart_runtime().await;
    assert_eq!(pod.call(SPECIALIZE).await.json, told);

    // As if it had been killed while it unpacked the second layer.
    let staged = staging_path(&pod.volumes.layer(1));
    fs::rename(pod.volumes.layer(1), &staged).unwrap();
    pod.restart_fetcher().await;
    assert_eq!(pod.load().await, told);
    assert_eq!(pod.read("deployarchive/node_modules/a/index.js"), "a");
    assert!(!staged.exists());
}
