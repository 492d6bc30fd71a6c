//! One function, with the CLI.

use crate::harness::*;

/// Gives `f` this body, and deploys it with these flags.
fn deploy(ns: &Namespace, user: &Workspace, body: &str, flags: &str) -> Ran {
    user.write("f/main.py", format!("import os\ndef main(): {body}"));
    user.fissile(&format!("deploy f --host {} {flags}", ns.name))
}

fn versions(ns: &Namespace) -> Vec<String> {
    let all = ns.list("functionversions", "");
    all.iter().map(|it| it.name().to_owned()).collect()
}

#[test]
fn the_page_on_versions_works() {
    let ns = Namespace::new("version-page");
    assert_eq!(Workspace::of_editor(&ns).follow_page("versions", ""), 3);
}

#[test]
fn rollbacks_need_no_source_go_further_back_and_fail_no_call() {
    let ns = Namespace::new("rollback");
    ns.install(&[python(2)]);
    let user = Workspace::of_editor(&ns);
    let git = "git -c user.name=t -c user.email=t@example.com";
    user.write_noise("f/large", 400_000);
    user.shell(&format!("git init -q; git add .; {git} commit -qm first"))
        .ok();
    for word in ["one", "one", "two"] {
        user.write(".env", format!("WORD={word}"));
        deploy(&ns, &user, "return os.environ['WORD']", "--env-file .env").ok();
    }
    deploy(&ns, &user, "return 'three'", "").ok();
    deploy(&ns, &user, "broken(", "").assert_failed(1, "SyntaxError");
    assert_eq!(versions(&ns), ["f-v1", "f-v2", "f-v3"]);
    let commit = user.shell("git rev-parse --short=7 HEAD").out;
    assert_mentions(
        user.fissile("versions f").ok(),
        &format!("{}-dirty", commit.trim()),
    );

    user.shell("rm -r f .env").ok();
    ns.without_a_failed_call("/f", || {
        for (flags, answer) in [("", "three"), ("", "two"), ("", "one"), ("--to 3", "three")] {
            user.fissile(&format!("rollback f {flags}")).ok();
            assert_eq!(ns.call("/f").text(), answer);
        }
    });
    assert_mentions(user.fissile("status f").ok(), "f-v3, from commit");
    user.fissile("rollback f").ok();
    user.fissile("rollback f")
        .assert_failed(1, "no earlier version");
    assert_eq!(user.fissile("invoke f:2").ok(), "two");

    user.fissile("delete f").ok();
    let left = || {
        ns.list("fissile,secrets", "")
            .into_iter()
            .map(|it| it.name().to_owned())
            .collect()
    };
    until("only the Environment is left", left, |left: &Vec<_>| {
        left == &["python"]
    });
}

#[test]
fn a_canary_that_fails_goes_back_by_itself_and_changes_nothing() {
    let ns = Namespace::new("deploy-canary");
    ns.install(&[python(2)]);
    let user = Workspace::of_editor(&ns);
    deploy(&ns, &user, "return 'good'", "").ok();
    let before = ns.get("function/f")["spec"].take();
    let replies = ns.under_load("/f", || {
        let flags = "--canary --canary-interval 2s --canary-calls 5";
        deploy(&ns, &user, "raise RuntimeError", flags).assert_failed(1, "RolledBack");
    });
    let failed = replies.iter().filter(|it| it.status != 200).count();
    assert!(
        (1..replies.len() / 2).contains(&failed),
        "{failed} of {}",
        replies.len()
    );
    assert!((0..20).all(|_| ns.call("/f").text() == "good"));
    assert_eq!(ns.get("function/f")["spec"], before);
    user.fissile("rollback f")
        .assert_failed(1, "no earlier version");
}

#[test]
fn a_backup_has_every_version_with_its_archive() {
    let ns = Namespace::new("version-backup");
    ns.install(&[python(1)]);
    let user = Workspace::of_administrator(&ns);
    for word in ["one", "two"] {
        user.write_noise("f/large", 400_000);
        deploy(&ns, &user, &format!("return '{word}'"), "").ok();
    }
    assert_mentions(user.fissile("backup saved").ok(), "2 archives");
    user.shell("sed -i s/'host: .*'/'host: restored.example'/ saved/specs/objects.yaml")
        .ok();
    let other = ns.second("version-restore");
    let there = format!("-n {}", other.name);
    for _ in 0..2 {
        user.fissile(&format!("apply saved {there}")).ok();
    }
    user.fissile(&format!("rollback f {there}")).ok();
    assert_eq!(user.fissile(&format!("invoke f {there}")).ok(), "one");
}

#[test]
fn a_preview_does_not_move_an_alias_that_follows_a_digest() {
    let ns = Namespace::new("preview-digest");
    ns.install(&[python(2)]);
    let user = Workspace::of_editor(&ns);
    let body = "return os.environ['WORD']";
    deploy(&ns, &user, body, "--var WORD=one").ok();
    let digest = ns.get("functionversion/f-v1")["spec"]["packageDigest"].take();
    let spec = json!({"functionName": "f", "packageDigest": digest});
    ns.deploy(&[object("FunctionAlias", "live", spec)]);
    deploy(&ns, &user, body, "--var WORD=two --preview").ok();
    assert_eq!(ns.call("/f-v2").text(), "two");
    assert_eq!(user.fissile("invoke f:live").ok(), "one");

    deploy(&ns, &user, body, "--var WORD=two").ok();
    let has_moved = |it: &Value| it["status"]["resolvedVersion"] == "f-v2";
    ns.wait("functionalias/live", "follows the deploy", has_moved);
}
