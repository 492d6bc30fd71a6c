//! Source packages: the builder's contract, the two runtimes' builders, and what a failed build
//! leaves.

use crate::harness::*;

fn build_log(package: &Value) -> &str {
    package.text("/status/buildlog")
}

#[test]
fn python_builds_once_through_a_proxy_and_a_failed_build_leaves_the_last_good_one_serving() {
    let ns = Namespace::new("python-build");
    let index = python_index("answer", wheel("answer", "VALUE = 42"));
    // The index's name resolves nowhere, so only the proxy can reach it.
    let url = format!("http://{INDEX_LOGIN}@index.invalid/simple");
    let proxy = format!("http://{}", index.address);
    let settings = [
        ("PIP_INDEX_URL", &*url),
        ("PIP_TRUSTED_HOST", "index.invalid"),
        ("HTTP_PROXY", &proxy),
    ];
    let source = |name, requirement| {
        let main = "import answer\ndef main():\n    return str(answer.VALUE)\n";
        source_package(
            name,
            &[("main.py", main), ("requirements.txt", requirement)],
            json!({}),
        )
    };
    ns.deploy(&[
        environment("python", builder(PYTHON_IMAGE, &settings)),
        source("code", "\u{feff}answer\r\n"),
        source("twin", "\u{feff}answer\r\n"),
        function(
            "pooled",
            merged(from_package("code"), json!({"idletimeout": 1})),
        ),
        newdeploy("deployed", json!({}), from_package("twin")),
    ]);
    assert_eq!(
        [ns.call("/pooled").text(), ns.call("/deployed").text()],
        ["42", "42"]
    );
    let built = ns.get("package/code");
    assert_eq!(built.text("/status/buildstatus"), "succeeded");
    assert_mentions(
        build_log(&built),
        "Successfully installed answer-1.0 with uv",
    );
    assert!(
        !build_log(&built).contains("s3cret") && built["spec"]["deployment"].is_null(),
        "{built}"
    );
    // Each build looks the project up once. uv may fetch its wheel twice.
    let builds = || {
        index
            .targets()
            .iter()
            .filter(|target| target.ends_with("/simple/answer/"))
            .count()
    };
    assert_eq!(builds(), 1);

    ns.apply(&[source("code", "absent")]);
    assert_mentions(
        build_log(&ns.wait_problem("package/code", "BuildFailed")),
        "No matching distribution found for absent",
    );
    assert_eq!(
        ns.wait_problem("function/pooled", "BuildFailed").phase(),
        "Failed"
    );
    ns.wait("fsr/pooled", "is cold", |record| record.phase() == "Cold");
    assert_eq!(ns.call("/pooled").text(), "42");

    ns.install(&[source("code", "\u{feff}answer\r\n")]);
    ns.wait_ready("function/pooled");
    assert_eq!(builds(), 1);
    until(
        "no build's Job or pod is left",
        || ns.list("jobs,pods", "fissile.io/build"),
        Vec::is_empty,
    );
}

#[test]
fn node_builds_with_a_token_as_any_user_in_a_restricted_namespace() {
    let ns = Namespace::new("node-build");
    ns.kubectl(&[
        "label",
        "namespace",
        &ns.name,
        "pod-security.kubernetes.io/enforce=restricted",
    ]);
    let registry = node_registry("answer", "module.exports = 42;");
    let settings = [
        (
            "NPM_CONFIG_REGISTRY",
            &*format!("http://{}/", registry.address),
        ),
        ("NPM_TOKEN", NPM_TOKEN),
    ];
    let locked_down = json!({
        "builder": {
            "container": {"securityContext": {"runAsUser": 4321, "readOnlyRootFilesystem": true}},
        },
    });
    let about =
        json!({"dependencies": {"answer": "1"}, "scripts": {"build": "cp source.txt index.js"}});
    let handler = "module.exports = async () => ({status: 200, body: String(require('answer'))});";
    let on_node = json!({"environment": {"name": "node"}});
    ns.deploy(&[
        merged(
            node(1),
            json!({"spec": merged(builder(NODE_IMAGE, &settings), locked_down)}),
        ),
        source_package(
            "code",
            &[
                ("package.json", &about.to_string()),
                ("source.txt", handler),
            ],
            on_node.clone(),
        ),
        function("answer", merged(from_package("code"), on_node)),
    ]);
    assert_eq!(ns.call("/answer").text(), "42");
}

#[test]
fn any_image_builds_under_fissions_contract_and_each_failure_names_its_cause() {
    let ns = Namespace::new("contract");
    let script = r#"[ "$PWD" = "$SRC_PKG" ] && [ ! -e "$DEPLOY_PKG" ] && echo "def main(): return '$1'" > "$DEPLOY_PKG""#;
    let package = |name, command: &str| {
        source_package(name, &[("make.sh", script)], json!({"buildcmd": command}))
    };
    ns.apply(&[python(1), package("good", "sh make.sh $(PATH);text")]);
    assert_eq!(
        ns.wait_problem("package/good", "NoBuilder")
            .text("/status/buildstatus"),
        "pending"
    );

    let failures = [
        ("slow", "sleep 600", "BuildTimeout", "timeoutSeconds (3 s)"),
        (
            "unknown",
            "no-such-tool",
            "BuildFailed",
            "cannot run the build command \"no-such-tool\"",
        ),
        (
            "barren",
            "true",
            "BuildFailed",
            "wrote nothing to $DEPLOY_PKG",
        ),
    ];
    ns.apply(&failures.map(|(name, command, ..)| package(name, command)));
    let with_builder = environment(
        "python",
        json!({"builder": {"image": BUSYBOX_IMAGE, "timeoutSeconds": 3}}),
    );
    ns.deploy(&[with_builder, function("good", from_package("good"))]);
    assert_eq!(ns.call("/good").text(), "$(PATH);text");
    for (name, _, reason, cause) in failures {
        let failed = ns.wait_problem(&format!("package/{name}"), reason);
        assert_eq!(failed.text("/status/buildstatus"), "failed");
        assert_mentions(failed.condition("Ready").text("/message"), cause);
    }
}

#[test]
fn the_images_have_the_tools_that_build_scripts_and_lock_files_need() {
    const SCRIPT: &str = "pip3 install answer --target \"$SRC_PKG\" && python -c '' && cp -r \"$SRC_PKG\" \"$DEPLOY_PKG\"";
    const PNPM_LOCK: &str = "
lockfileVersion: '9.0'
settings: {autoInstallPeers: true, excludeLinksFromLockfile: false}
importers: {.: {dependencies: {local: {specifier: 'file:local', version: 'file:local'}}}}
packages: {'local@file:local': {resolution: {directory: local, type: directory}}}
snapshots: {'local@file:local': {}}
";
    let ns = Namespace::new("build-tools");
    let index = python_index("answer", wheel("answer", "VALUE = 42"));
    let url = format!("http://{INDEX_LOGIN}@{}/simple", index.address);
    let host = index.address.to_string();
    let scripted = [
        (
            "main.py",
            "import answer\ndef main(): return str(answer.VALUE)",
        ),
        ("build.sh", SCRIPT),
    ];
    let locked = [
        (
            "package.json",
            r#"{"dependencies": {"local": "file:local"}}"#,
        ),
        ("pnpm-lock.yaml", PNPM_LOCK),
        (
            "local/package.json",
            r#"{"name": "local", "version": "1.0.0"}"#,
        ),
        ("local/index.js", "module.exports = '43';"),
        ("index.js", "module.exports = () => require('local');"),
    ];
    let on_node = json!({"environment": {"name": "node"}});
    ns.deploy(&[
        environment(
            "python",
            builder(
                PYTHON_IMAGE,
                &[("PIP_INDEX_URL", &url), ("PIP_TRUSTED_HOST", &host)],
            ),
        ),
        merged(node(1), json!({"spec": builder(NODE_IMAGE, &[])})),
        source_package("scripted", &scripted, json!({"buildcmd": "bash build.sh"})),
        source_package("locked", &locked, on_node.clone()),
        function("scripted", from_package("scripted")),
        function("locked", merged(from_package("locked"), on_node)),
    ]);
    assert_eq!(
        [ns.call("/scripted").text(), ns.call("/locked").text()],
        ["42", "43"]
    );
    assert_mentions(build_log(&ns.get("package/locked")), "using pnpm");
}
