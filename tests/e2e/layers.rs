//! Layers: made with kubectl, and by `fissile deploy`.

use std::time::Instant;

use crate::harness::*;

/// Environment `python`, whose builder installs from `index`.
fn building_from(index: &FileServer) -> Value {
    let url = format!("http://{INDEX_LOGIN}@{}/simple", index.address);
    let host = index.address.to_string();
    let variables = [("PIP_INDEX_URL", &*url), ("PIP_TRUSTED_HOST", &*host)];
    merged(
        python(2),
        json!({"spec": builder(PYTHON_IMAGE, &variables)}),
    )
}

#[test]
fn the_samples_layer_serves_the_pool_and_a_deployment() {
    let ns = Namespace::new("layer-sample");
    let source = "def ordinal(number):\n    return f'{number}rd'\n";
    let index = python_index("humanize", wheel("humanize", source));
    let mut objects = sample("layer");
    // The stand-in index has only its own version.
    objects[0]["spec"]["source"]["files"]["requirements.txt"] = "humanize".into();
    let inline = package("inline", json!({"files": {"extra.py": "WORD = '!'"}}));
    let both = json!({
        "layers": [{"name": "humanize"}, {"name": "inline"}],
        "code": "import extra, humanize\ndef main(): return humanize.ordinal(3) + extra.WORD",
    });
    objects.extend([
        building_from(&index),
        inline,
        newdeploy("deployed", json!({"MinScale": 1}), both),
    ]);
    ns.deploy(&objects);
    assert_eq!(ns.call("/ordinal").text(), "3rd");
    assert_eq!(ns.call("/deployed").text(), "3rd!");

    ns.kubectl(&["delete", "package/humanize"]);
    ns.wait_problem("function/ordinal", "LayerNotFound");
    assert_eq!(ns.call("/ordinal").text(), "3rd");
}

#[test]
#[ignore = "slow: it runs three builds"]
fn a_deploy_builds_only_when_the_dependencies_change() {
    let ns = Namespace::new("layer-deploy");
    let user = Workspace::of_editor(&ns);
    let index = python_index("private", wheel("private", "WORD = 'installed'"));
    ns.install(&[building_from(&index)]);
    ns.wait("environment/python", "its features are known", |it| {
        it["status"]["features"].is_array()
    });
    let write = |word: &str| {
        let code = format!("import private\ndef main(): return private.WORD + ' {word}'");
        user.write("app/main.py", code);
    };
    let layer_of = |name: &str| ns.get(&format!("function/{name}"))["spec"]["layers"].take();
    user.write("app/requirements.txt", "private");
    write("whole");
    user.fissile(&format!("deploy app --build --host {}", ns.name))
        .ok();

    write("split");
    ns.without_a_failed_call("/app", || {
        let deployed = user.fissile("deploy app");
        deployed.ok();
        assert_mentions(&deployed.err, "are a layer");
    });
    assert_eq!(ns.call("/app").text(), "installed split");

    let requests = index.requests();
    write("edited");
    let began = Instant::now();
    user.fissile("deploy app").ok();
    assert_eq!(ns.call("/app").text(), "installed edited");
    println!("an edit was answered after {:?}", began.elapsed());
    user.fissile("deploy app --name twin --no-route").ok();
    assert_eq!(layer_of("twin"), layer_of("app"));
    assert_eq!(index.requests(), requests);
    let shared = format!("package/{}", layer_of("app")[0].text("/name"));

    user.write("app/requirements.txt", "absent");
    user.fissile("deploy app").assert_failed(1, "BuildFailed");
    assert_mentions(user.fissile("status app").ok(), "Layer");

    // This code loads with the old layer too, so only the order of the writes keeps them apart.
    user.write("app/requirements.txt", "");
    write("without");
    let replies = ns.without_a_failed_call("/app", || {
        user.fissile("deploy app").assert_failed(1, "private");
    });
    assert!(replies.iter().all(|it| it.text() == "installed edited"));

    ns.kubectl(&["delete", "function/twin"]);
    assert!(ns.get(&shared)["status"]["unusedSince"].is_null());
    ns.kubectl(&["delete", "function/app"]);
    ns.wait(&shared, "it is unused", |it| {
        it["status"]["unusedSince"].is_string()
    });
    let long_ago = json!({"status": {"unusedSince": "2020-01-01T00:00:00Z"}}).to_string();
    ns.kubectl(&[
        "patch",
        &shared,
        "--subresource=status",
        "--type=merge",
        "--patch",
        &long_ago,
    ]);
    ns.wait(&shared, "it is deleted", Value::is_null);
}
