//! The `fissile` command, and the guide that shows it.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use crate::harness::*;

#[test]
fn the_guides_commands_work() {
    let ns = Namespace::new("guide");
    let user = Workspace::of_administrator(&ns);
    let index = python_index(
        "humanize",
        wheel(
            "humanize",
            "def ordinal(number):\n    return f'{number}rd'\n",
        ),
    );
    let settings = format!(
        "INDEX_URL=http://{INDEX_LOGIN}@{0}/simple INDEX_HOST={0}",
        index.address
    );
    assert!(user.follow_page("functions", &settings) >= 5);
}

#[test]
fn the_commands_on_the_page_about_projects_work() {
    let ns = Namespace::new("projects");
    let user = Workspace::of_editor(&ns);
    assert!(user.follow_page("projects", "") >= 4);
}

#[test]
fn printed_manifests_converge_in_any_order_and_after_a_revert() {
    let ns = Namespace::new("gitops");
    let user = Workspace::of_editor(&ns);
    let print = |word: &str| {
        user.write(
            "my app/handler.py",
            "from lib import word\r\ndef main():\r\n    return word.WORD\r\n",
        );
        user.write("my app/lib/word.py", format!("\u{feff}WORD = {word:?}"));
        let words = format!(
            "deploy 'my app' --dry-run -o yaml --build --image {PYTHON_IMAGE} --host {} --offline \
             --context none",
            ns.name
        );
        documents(user.fissile(&words).ok())
    };
    let first = print("first");
    let second = print("second");
    assert_eq!(first, print("first"));
    // What is in Git takes over from a deploy by hand.

    user.write("my app/lib/word.py", "WORD = 'by hand'");
    user.fissile(&format!(
        "deploy 'my app' --image {PYTHON_IMAGE} --host {}",
        ns.name
    ))
    .ok();
    ns.kubectl(&[
        "delete",
        "function/my-app",
        "httptrigger/my-app",
        "environment/python",
    ]);
    for object in first.iter().rev() {
        ns.apply(std::slice::from_ref(object));
    }
    for (manifests, word) in [(&first, "first"), (&second, "second"), (&first, "first")] {
        ns.install(manifests);
        assert_eq!(ns.call("/my-app").text(), word);
    }
    user.write_noise("my app/model", 300_000);
    user.fissile("deploy 'my app' --dry-run")
        .assert_failed(2, "a manifest holds 262144");
}

#[test]
fn a_second_deploy_harms_nothing_that_works() {
    let ns = Namespace::new("redeploy");
    let user = Workspace::of_editor(&ns);
    user.write("app/first.py", "def main(): return 'first'");
    user.fissile(&format!("deploy app --image {PYTHON_IMAGE} --method FETCH"))
        .assert_failed(2, "FETCH");
    user.fissile(&format!(
        "deploy app --image {PYTHON_IMAGE} --route /a/../b"
    ))
    .assert_failed(2, "(set by --route)");
    assert!(ns.list("fissile", "").is_empty());
    user.fissile(&format!(
        "deploy app --image {PYTHON_IMAGE} --host {}",
        ns.name
    ))
    .ok();

    user.shell("rm app/first.py").ok();
    user.write("app/main.py", "def main(): return 'second'");
    user.fissile("deploy app --buildcmd false")
        .assert_failed(1, "BuildFailed");
    assert_eq!(ns.call("/app").text(), "first");
    user.fissile("deploy app --build").ok();
    assert_eq!(
        (ns.call("/app").text(), ns.list("packages", "").len()),
        ("second".into(), 1)
    );

    for words in ["deploy app --build --no-route", "deploy app --build"] {
        assert_mentions(user.fissile(words).ok(), "with no route");
        assert!(ns.list("httptriggers", "").is_empty());
    }
    ns.apply(&[
        package("shared", literal("def main(): pass")),
        function("other", from_package("shared")),
    ]);
    user.fissile("deploy app --name shared")
        .assert_failed(2, "is the code of function/other");
}

#[test]
fn a_spec_folder_is_checked_whole_then_applied_and_unsupported_kinds_say_so() {
    let ns = Namespace::new("specs");
    let user = Workspace::of_editor(&ns);
    let mut objects = vec![
        json!({"kind": "DeploymentConfig", "name": "app", "uid": "1-2"}),
        json!({"kind": "ArchiveUploadSpec", "name": "code", "include": ["src/*"]}),
        ns.route("probe"),
        function(
            "probe",
            merged(
                from_package("code"),
                json!({"Concurrency": 2, "secrets": null}),
            ),
        ),
        package(
            "code",
            json!({"type": "url", "url": "archive://code", "checksum": {}}),
        ),
        python(1),
        object(
            "Workflow",
            "flow",
            json!({"startAt": "a", "states": {"a": {"type": "Succeed"}}}),
        ),
    ];
    let save = |objects: &[Value]| {
        let documents: Vec<_> = objects
            .iter()
            .map(|object| serde_yaml::to_string(object).unwrap())
            .collect();
        user.write(
            "specs/all.yaml",
            format!("\u{feff}# mine\n---\n{}---\n", documents.join("---\n")).replace('\n', "\r\n"),
        );
    };
    user.write("src/main.py", PROBE);
    user.write_noise("src/data", 400_000);
    objects.push(function(
        "broken",
        json!({"InvokeStrategy": {"ExecutionStrategy": {"ExecutorType": "magic"}}}),
    ));
    save(&objects);
    user.fissile("apply").assert_failed(2, "ExecutorType");
    objects.pop();
    objects.push(object("Funtion", "mistyped", json!({})));
    save(&objects);
    user.fissile(&format!("-n {} apply --force-namespace", ns.name))
        .assert_failed(2, "did you mean Function?");
    assert!(ns.list("fissile", "").is_empty());

    objects.pop();
    save(&objects);
    let applied = user.fissile("apply .");
    assert_mentions(applied.ok(), "function/probe created");
    assert_eq!(ns.call("/probe").json()["version"], "first");
    assert_has(
        &ns.get("function/probe"),
        json!({"spec": {"concurrency": 2}, "metadata": {"annotations": {"fission-uid": "1-2"}}}),
    );
    assert!(ns.get("workflow/flow").is_ready());
    assert!(
        user.fissile("apply")
            .ok()
            .lines()
            .all(|line| line.ends_with(" unchanged"))
    );

    user.write("src/main.py", probe_with("VERSION = 'second'"));
    user.fissile("apply").ok();
    assert_eq!(ns.call("/probe").json()["version"], "second");
}

#[test]
fn logs_follow_every_pod_and_status_and_exit_codes_say_what_is_wrong() {
    let ns = Namespace::new("diagnose");
    let user = Workspace::of_editor(&ns);
    user.write("talker.py", probe_with("print('loaded on', POD)"));
    user.fissile("deploy talker.py")
        .assert_failed(2, "there is no Environment \"python\"");
    let administrator = Workspace::of_administrator(&ns);
    administrator.write("f.py", "def main(): pass");
    for command in ["deploy f.py", "list", "status f"] {
        administrator
            .shell(&format!("fissile {command} -n never-made"))
            .assert_failed(2, "there is no namespace \"never-made\"");
    }
    ns.install(&[python(2)]);
    user.fissile(&format!("deploy talker.py --no-sharing --host {}", ns.name))
        .ok();
    assert_mentions(user.fissile("status talker").ok(), "is serving");

    let mut logs = user
        .command("timeout")
        .args(["60", FISSILE, "logs", "-f", "--no-timestamps", "talker"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut pods = pods_behind(&in_parallel(2, |_| ns.call("/talker/sleep?seconds=2")));
    assert_eq!(pods.len(), 2);
    let mut lines = BufReader::new(logs.stdout.take().unwrap()).lines();
    while !pods.is_empty() {
        let line = lines.next().expect("the logs ended early").unwrap();
        pods.retain(|pod| line != format!("[{pod} talker-v1] loaded on {pod}"));
    }
    crate::replicas::run(&["kill", &logs.id().to_string()]);
    logs.wait().unwrap();

    user.write("talker.py", "def main(:\n");
    user.fissile("deploy talker.py")
        .assert_failed(1, "SyntaxError");
    let status = user.fissile("status talker");
    status.assert_failed(1, "not Ready");
    assert!(
        status.out.contains("still answers")
            && status.out.contains("SyntaxError")
            && status.out.lines().count() < 24,
        "{}",
        status.out
    );
    assert_mentions(user.fissile("invoke talker").ok(), r#""version":"first""#);
    user.fissile("status absent")
        .assert_failed(2, "no Function \"absent\"");
    user.fissile("status talker -n default")
        .assert_failed(3, "forbidden");
    user.fissile("status talker --context absent")
        .assert_failed(3, "--context");
    user.fissile("deploy absent").assert_failed(2, "absent");
    assert_mentions(user.fissile("completions bash").ok(), "deploy");
}
