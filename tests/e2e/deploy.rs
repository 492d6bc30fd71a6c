//! What `fissile deploy` uploads, refuses and leaves.

use crate::harness::*;

/// Answers with its dependency's word, and with the name and content of each of its own files.
const LISTER: &str = "\
import os, private
def main():
    top = os.path.dirname(__file__)
    names = [name for name in os.listdir(top) if os.path.isfile(f'{top}/{name}')]
    return {'word': private.WORD, 'files': {name: open(f'{top}/{name}').read() for name in names}}
";

fn answering(word: &str) -> String {
    format!("def main(): return {word:?}")
}

#[test]
fn a_build_gets_its_login_and_nothing_else_does() {
    let ns = Namespace::new("logins");
    let user = Workspace::of_editor(&ns);
    let index = python_index("private", wheel("private", "WORD = 'installed'"));
    let password = INDEX_LOGIN.split_once(':').unwrap().1;
    user.write("app/main.py", LISTER);
    user.write(
        "app/requirements.txt",
        format!(
            "--index-url http://{INDEX_LOGIN}@{}/simple\nprivate\n",
            index.address
        ),
    );
    user.write(
        "app/pip.conf",
        format!("[global]\ntrusted-host = {}\n", index.address),
    );
    user.write("app/.npmrc", format!("_authToken={password}"));
    user.write("app/keys.json", password);
    user.write("id_rsa", password);
    user.shell("git init --quiet; echo keys.json > .gitignore; ln -s ../id_rsa app/key")
        .ok();
    let deployed = user.fissile(&format!(
        "deploy app --image {PYTHON_IMAGE} --host {}",
        ns.name
    ));
    deployed.ok();
    for name in [
        "keys.json",
        "key,",
        ".npmrc",
        "the logins in the URLs of requirements.txt",
    ] {
        assert_mentions(&deployed.err, &format!("leaving out {name}"));
    }
    let answer = ns.call("/app").json();
    assert_eq!(answer["word"], "installed");
    assert_eq!(
        Vec::from_iter(answer["files"].as_object().unwrap().keys()),
        ["main.py", "requirements.txt"]
    );
    let package = ns.get("package/app");
    let layer = ns.get(&format!(
        "package/{}",
        package.text("/spec/requiredLayers/0/name")
    ));
    let export = user.fissile("deploy app --dry-run");
    user.write("source.b64", package.text("/spec/deployment/literal"));
    let source =
        user.shell("base64 -d source.b64 > s.zip; python3 -m zipfile -e s.zip s; cat s/*; ls -A s");
    assert_mentions(source.ok(), "--index-url");
    for place in [
        &answer.to_string(),
        &package.to_string(),
        &layer.to_string(),
        source.ok(),
        export.ok(),
        &export.err,
        &deployed.err,
    ] {
        assert!(!place.contains(password), "{place}");
    }
    let exported = documents(export.ok());
    assert_has(&exported[0], json!({"spec": layer["spec"]}));
    assert_has(&exported[1], json!({"spec": package["spec"]}));
    let secret = ns.get(&format!("secret/{}", package.text("/spec/buildSecret")));
    let owners = secret["metadata"]["ownerReferences"].as_array().unwrap();
    assert_eq!(
        Vec::from_iter(owners.iter().map(|owner| &owner["uid"])),
        [&layer["metadata"]["uid"], &package["metadata"]["uid"]]
    );
}

#[test]
fn a_function_keeps_its_code_settings_and_privacy() {
    let ns = Namespace::new("keeps");
    let user = Workspace::of_editor(&ns);
    ns.install(&[
        python(2),
        secret("stripe", json!({"key": "1"})),
        secret("mail", json!({"key": "2"})),
    ]);
    for project in ["billing", "ci/billing", "orders"] {
        user.write(&format!("{project}/src/main.py"), answering(project));
    }
    user.fissile(&format!(
        "deploy billing/src --secret stripe --route /pay --host {}",
        ns.name
    ))
    .ok();
    user.fissile("deploy orders/src")
        .assert_failed(2, "was deployed from billing/src");
    assert_eq!(ns.call("/pay").text(), "billing");
    user.fissile("deploy ci/billing/src --secret mail").ok();
    assert_eq!(
        ns.get("function/src")["spec"]["secrets"],
        json!([{"name": "stripe"}, {"name": "mail"}])
    );

    // Applying an export leaves what the deploy then finds unchanged.
    let flags = "billing/src --remove-secret stripe";
    let export = documents(
        user.fissile(&format!("deploy {flags} --dry-run -o yaml"))
            .ok(),
    );
    user.fissile(&format!("deploy {flags}")).ok();
    assert_eq!(export.len(), 3);
    for printed in &export {
        let stored = ns.get(&format!("{}/src", printed.text("/kind")));
        assert_has(printed, json!({"spec": stored["spec"]}));
        // Applied later, a history would undo what rollbacks know.
        let mut annotations = stored["metadata"]["annotations"].clone();
        if let Some(annotations) = annotations.as_object_mut() {
            annotations.remove("fissile.io/history");
        }
        assert_eq!(printed["metadata"]["annotations"], annotations);
    }
    assert_eq!(
        (
            &export[1]["spec"]["secrets"],
            export[2].text("/spec/prefix")
        ),
        (&json!([{"name": "mail"}]), "/pay")
    );

    user.fissile("deploy orders/src --name src --no-route").ok();
    assert!(
        !user
            .fissile("deploy orders/src --dry-run")
            .ok()
            .contains("HTTPTrigger")
    );
    user.fissile("deploy orders/src --dry-run --context absent")
        .assert_failed(3, "--offline");
}

#[test]
fn a_project_is_checked_whole_and_its_timer_and_secret_go_with_their_function() {
    let ns = Namespace::new("project");
    let user = Workspace::of_editor(&ns);
    ns.install(&[python(2)]);
    user.write(
        "app/main.py",
        "import os\ndef main(): return os.environ['KEY']",
    );
    user.write("app/live.txt", "KEY=pa$$word");
    let save = |last: Value| {
        let app = json!({"path": "app", "envFile": "app/live.txt", "schedule": "@yearly"});
        let live = json!({"namespace": ns.name, "functions": {"app": {"host": ns.name}}});
        let last = merged(json!({"path": "app", "route": false}), last);
        let file = json!({"functions": {"app": app, "last": last}, "stages": {"live": live}});
        user.write("fissile.yaml", serde_yaml::to_string(&file).unwrap());
    };
    for (mistake, place) in [
        (
            json!({"variables": {"PYTHONPATH": "x"}}),
            "functions.last.variables.PYTHONPATH",
        ),
        (json!({"secrets": ["absent"]}), "functions.last.secrets"),
    ] {
        save(mistake);
        user.fissile("deploy --stage live").assert_failed(2, place);
    }
    assert!(ns.list("functions,packages", "").is_empty());

    save(json!({}));
    user.fissile("deploy --stage live --only app --timeout 1m")
        .ok();
    assert_eq!(ns.call("/app").text(), "pa$$word");
    user.write("app/live.txt", "KEY=second");
    user.fissile("deploy --stage live --only app").ok();
    assert_eq!(ns.call("/app").text(), "second");
    let export = user.fissile("deploy --stage live --dry-run");
    assert_mentions(export.ok(), "kind: TimeTrigger");
    assert!(!export.out.contains("second") && !export.err.contains("second"));

    let uid = ns.get("function/app")["metadata"]["uid"].take();
    for object in ["timetrigger/app", "secret/app-env-file"] {
        assert_eq!(ns.get(object)["metadata"]["ownerReferences"][0]["uid"], uid);
    }
    user.fissile("deploy --stage live --only app --name copy --no-route")
        .ok();
    assert!(ns.get("timetrigger/copy").is_null());

    // What the file has stopped setting goes only with code that loads, but is not forgotten.
    let file =
        json!({"functions": {"app": {"path": "app", "host": ns.name}}, "stages": {"live": {}}});
    user.write("fissile.yaml", serde_yaml::to_string(&file).unwrap());
    user.write("app/main.py", "def main(:");
    user.fissile("deploy --stage live")
        .assert_failed(1, "SyntaxError");
    assert!(!ns.get("timetrigger/app").is_null());
    user.write("app/main.py", "def main(): return 'mended'");
    user.fissile("deploy --stage live").ok();
    assert!(ns.get("timetrigger/app").is_null());
    assert!(ns.get("function/app").list("/spec/envFrom").is_empty());

    // The file's values are kept for as long as a version names them.
    user.fissile("rollback app --stage live").ok();
    assert_eq!(ns.call("/app").text(), "second");
    user.fissile("deploy --stage live").ok();
    ns.kubectl(&["delete", "functionversion/app-v1", "functionversion/app-v2"]);
    user.fissile("deploy --stage live").ok();
    assert!(ns.get("secret/app-env-file").is_null() && ns.get("secret/app-env-file-2").is_null());
}

#[test]
fn a_deploy_whose_route_conflicts_changes_nothing() {
    let ns = Namespace::new("conflict");
    let user = Workspace::of_editor(&ns);
    ns.deploy(&[python(2), function("taken", json!({}))]);
    user.write("mine.py", answering("first"));
    let conflicting = format!("deploy mine.py --route /taken --host {}", ns.name);
    user.fissile(&conflicting).assert_failed(1, "RouteConflict");
    assert!(ns.get("function/mine").is_null());

    user.fissile(&format!("deploy mine.py --host {}", ns.name))
        .ok();
    user.write("mine.py", answering("second"));
    user.fissile(&conflicting)
        .assert_failed(1, "nothing was changed");
    let route = ns.trigger("mine", "mine", json!({"prefix": "/taken"}));
    user.write(
        "specs/all.yaml",
        format!(
            "{route}\n---\n{}",
            function("mine", json!({"code": answering("third")}))
        ),
    );
    user.fissile("apply")
        .assert_failed(1, "nothing was changed");
    assert_eq!(
        (ns.call("/mine").text(), ns.list("httptriggers", "").len()),
        ("first".into(), 2)
    );
}

#[test]
fn code_that_does_not_load_fails_its_deploy_with_the_trace() {
    let ns = Namespace::new("loads");
    let user = Workspace::of_editor(&ns);
    ns.install(&[merged(
        python(2),
        json!({"spec": builder(PYTHON_IMAGE, &[])}),
    )]);
    user.write("app/main.py", "import absent_module");
    let failed = user.fissile(&format!("deploy app --host {}", ns.name));
    failed.assert_failed(1, "absent_module");
    assert_mentions(&failed.err, "  | Traceback");

    user.write("app/main.py", answering("good"));
    user.write(
        "app/spoil",
        "#!/bin/sh\nmkdir $DEPLOY_PKG; echo 'raise Exception(\"spoilt\")' > $DEPLOY_PKG/main.py",
    );
    user.fissile("deploy app").ok();
    assert!(!user.fissile("status app").ok().contains("Last failure"));
    // The files are the same, so the Function's spec is too, and its Ready is about the code
    // before.
    user.fissile("deploy app --buildcmd 'sh spoil' --route /moved")
        .assert_failed(1, "spoilt");
    assert_eq!(ns.call("/app").text(), "good");
}

#[test]
fn of_two_deploys_at_once_one_wins_and_the_other_ends() {
    let ns = Namespace::new("race");
    let user = Workspace::of_editor(&ns);
    ns.install(&[python(2)]);
    for side in 0..2 {
        user.write(&format!("{side}/main.py"), answering(&side.to_string()));
        user.write_noise(&format!("{side}/data"), 400_000);
    }
    let ran = in_parallel(2, |side| {
        user.fissile(&format!(
            "deploy {side} --name app --timeout 60 --host {}",
            ns.name
        ))
    });
    let winner: usize = ns.call("/app").text().parse().unwrap();
    ran[winner].ok();
    // It succeeds only if it was done before the winner began.
    if ran[1 - winner].code != Some(0) {
        ran[1 - winner].assert_failed(1, "another deploy");
    }
}

#[test]
fn a_backup_restores_uploads_in_another_namespace() {
    let ns = Namespace::new("backup");
    let user = Workspace::of_administrator(&ns);
    ns.install(&[python(1), secret("key", json!({"key": "1"}))]);
    user.write("app/main.py", answering("restored"));
    user.write_noise("app/data", 400_000);
    user.fissile(&format!("deploy app --secret key --host {}", ns.name))
        .ok();
    let saved = user.fissile("backup saved");
    let url = ns.get("package/app")["spec"]["deployment"]["url"].take();
    assert_mentions(saved.ok(), "saved 5 objects and 1 archives");
    assert_mentions(&saved.err, "secret/key");
    user.fissile("backup saved")
        .assert_failed(2, "not an empty folder");
    ns.kubectl(&["delete", "fissile", "--all"]);

    // It goes when its owner does.
    let other = Namespace::lasting(&format!("{}-restored", ns.name));
    let uid = ns.get(&format!("namespace/{}", ns.name))["metadata"]["uid"].take();
    let owners = json!([{"apiVersion": "v1", "kind": "Namespace", "name": ns.name, "uid": uid}]);
    ns.kubectl(&[
        "patch",
        "namespace",
        &other.name,
        "--patch",
        &json!({"metadata": {"ownerReferences": owners}}).to_string(),
    ]);
    other.apply(&[secret("key", json!({"key": "1"}))]);
    user.fissile(&format!("apply saved -n {}", other.name)).ok();
    assert_eq!(other.get("package/app")["spec"]["deployment"]["url"], url);
    assert_eq!(ns.call("/app").text(), "restored");
}
