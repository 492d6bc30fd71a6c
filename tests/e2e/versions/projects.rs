//! A project as one release.

use std::collections::BTreeSet;

use crate::harness::*;

/// It waits before it calls `back`, so that calls are under way at every switch.
const FRONT: &str = "import os, time, urllib.request\n\
    def main():\n    \
        time.sleep(0.3)\n    \
        back = urllib.request.urlopen(os.environ['FISSILE_FUNCTIONS_URL'] + '/back').read()\n    \
        return f'{WORD} {back.decode()}'\n";

fn project(ns: &Namespace) -> Workspace {
    ns.install(&[python(3)]);
    let user = Workspace::of_editor(ns);
    let functions = json!({"front": {"path": "front"}, "back": {"path": "back"}});
    let file = json!({"defaults": {"host": ns.name}, "functions": functions});
    user.write("fissile.yaml", file.to_string());
    edit(&user, "one");
    user.fissile("deploy").ok();
    user
}

fn edit(user: &Workspace, word: &str) {
    user.write("front/main.py", format!("{FRONT}WORD = '{word}'"));
    user.write("back/main.py", format!("def main(): return '{word}'"));
}

fn answers(replies: &[Reply]) -> BTreeSet<String> {
    replies.iter().map(Reply::text).collect()
}

#[test]
fn no_call_sees_two_releases_through_deploys_a_failure_and_rollbacks() {
    let ns = Namespace::new("release");
    let user = project(&ns);
    let replies = ns.without_a_failed_call("/front", || {
        for word in ["two", "three"] {
            edit(&user, word);
            user.fissile("deploy").ok();
            assert_eq!(ns.call("/back").text(), word);
        }
        edit(&user, "four");
        user.write("front/main.py", "import nowhere");
        user.fissile("deploy").assert_failed(1, "nowhere");
        assert_eq!(ns.call("/back").text(), "three");
        assert!(ns.get("function/front").is_ready());
        for word in ["two", "one"] {
            user.fissile("rollback").ok();
            assert_eq!(ns.call("/back").text(), word);
        }
    });
    let whole = ["one one", "three three", "two two"].map(String::from);
    assert!(
        answers(&replies).is_subset(&whole.into()),
        "{:?}",
        answers(&replies)
    );
    user.fissile("rollback")
        .assert_failed(1, "no earlier release");

    // The Functions' own specs serve again, so an edit takes effect.
    let spec = json!({"code": "def main(): return 'edited'", "package": null});
    ns.kubectl(&[
        "patch",
        "function/back",
        "--type=merge",
        "--patch",
        &json!({"spec": spec}).to_string(),
    ]);
    ns.wait_ready("function/back");
    assert_eq!(ns.call("/front").text(), "one edited");
}

#[test]
fn a_preview_calls_its_own_siblings_and_a_killed_deploy_leaves_one_release() {
    let ns = Namespace::new("release-preview");
    let user = project(&ns);
    user.write("back/main.py", "def main(): return 'two'");
    assert_mentions(user.fissile("deploy --preview").ok(), "/front-v2");
    assert_eq!(ns.call("/front-v2").text(), "one two");
    assert_eq!(ns.call("/front").text(), "one one");

    edit(&user, "three");
    // It loads slowly, so that the deploy is still at work when its release has taken over.
    user.write(
        "back/main.py",
        "import time\ntime.sleep(3)\ndef main(): return 'three'",
    );
    let mut deploy = user.command(FISSILE).arg("deploy").spawn().unwrap();
    let is_pinned = |it: &Value| !it.list("/status/pinned").is_empty();
    ns.wait("functionrelease/work", "has the calls", is_pinned);
    deploy.kill().unwrap();
    deploy.wait().unwrap();
    ns.wait_ready("functionrelease/work");
    assert_eq!(ns.call("/front").text(), "three three");
    assert_eq!(ns.call("/back").text(), "three");

    user.fissile("deploy").ok();
    assert!(!is_pinned(&ns.get("functionrelease/work")));
    user.fissile("rollback").ok();
    assert_eq!(ns.call("/front").text(), "one one");
}

#[test]
fn a_rollback_takes_an_edit_back_first_and_brings_back_nothing_that_was_rolled_back() {
    let ns = Namespace::new("release-back");
    let user = project(&ns);
    edit(&user, "two");
    user.fissile("deploy").ok();
    user.write("back/main.py", "broken(");
    user.fissile("deploy")
        .assert_failed(1, "nothing to roll back");
    user.fissile("rollback back --to 3")
        .assert_failed(1, "stays at back-v2");
    assert!(ns.get("function/back").is_ready());
    user.fissile("deploy --only back")
        .assert_failed(1, "SyntaxError");
    user.fissile("rollback").ok();
    assert_eq!(ns.call("/front").text(), "two two");
    assert!(ns.get("function/back").is_ready());

    user.fissile("rollback back").ok();
    assert_eq!(ns.call("/front").text(), "two one");
    user.fissile("rollback").ok();
    assert_eq!(ns.call("/front").text(), "one one");
}

#[test]
fn a_canary_mixes_no_releases_through_a_function_that_is_unchanged() {
    let ns = Namespace::new("release-canary");
    ns.install(&[python(3)]);
    let user = Workspace::of_editor(&ns);
    let functions =
        json!({"front": {"path": "front"}, "middle": {"path": "middle"}, "back": {"path": "back"}});
    let file = json!({"defaults": {"host": ns.name}, "functions": functions});
    user.write("fissile.yaml", file.to_string());
    let quick = FRONT.replace("0.3", "0");
    user.write("middle/main.py", format!("{quick}WORD = 'and'"));
    let write = |word: &str| {
        let front = quick.replace("/back", "/middle");
        user.write("front/main.py", format!("{front}WORD = '{word}'"));
        user.write("back/main.py", format!("def main(): return '{word}'"));
    };
    write("one");
    user.fissile("deploy").ok();
    write("two");
    let replies = ns.without_a_failed_call("/front", || {
        let flags = "--canary --canary-step 50 --canary-interval 3s --canary-calls 30";
        user.fissile(&format!("deploy {flags}")).ok();
    });
    assert_eq!(
        answers(&replies),
        ["one and one", "two and two"].map(String::from).into()
    );
    user.fissile("rollback").ok();
    assert_eq!(ns.call("/front").text(), "one and one");
}
