use std::io::Cursor;

use super::*;
use crate::cli::testing::{Tree, zipped_names};

const CLEAN: &str = "\
kind: ArchiveUploadSpec
name: code
include: [src/*]
exclude: [src/*.md, src/lib/secret]
---
apiVersion: fission.io/v1
kind: Function
metadata: {name: f, namespace: default}
spec:
  concurrency: 2
  onceOnly: true
  environment: {name: python, namespace: default}
  package: {packageref: {name: p, resourceversion: '7'}}
---
apiVersion: fission.io/v1
kind: Package
metadata: {name: p}
spec:
  deployment: {url: 'archive://code'}
---
apiVersion: fission.io/v1
kind: Environment
metadata: {name: python}
spec:
  resources: {limits: {cpu: '0.5'}}
  runtime:
    image: python
    container: {env: [{name: DEBUG, value: '1'}], ports: [{containerPort: 80}]}
";

fn read(files: &[(&str, &[u8])]) -> anyhow::Result<Specs> {
    let tree = Tree::of(&[]);
    for name in ["main.py", "README.md", "lib/a.py", "lib/secret"] {
        tree.write(&format!("my [app]/src/{name}"), "code");
    }
    for (name, content) in files {
        tree.write(&format!("my [app]/specs/{name}"), content);
    }
    Specs::read(&tree.path("my [app]"))
}

fn clean() -> Specs {
    read(&[("all.yaml", CLEAN.as_bytes())]).unwrap()
}

#[test]
fn objects_come_in_order_and_an_archive_holds_what_is_included_and_not_excluded() {
    let specs = clean();
    assert_eq!(
        specs.objects.iter().map(name).collect::<Vec<_>>(),
        ["environment/python", "package/p", "function/f"]
    );
    let code = &specs.archives[&("code".into(), "deployment")].code;
    assert_eq!(specs.objects[1]["spec"]["deployment"], code.archive());
    let zip = zip::ZipArchive::new(Cursor::new(code.literal.clone().unwrap())).unwrap();
    assert_eq!(
        zip.file_names()
            .map(|name| name.unwrap().to_string())
            .collect::<Vec<_>>(),
        ["lib/", "lib/a.py", "main.py"]
    );
    assert_eq!(specs.warnings, [""; 0]);
}

#[test]
fn a_folder_as_people_save_it_gives_the_same_objects() {
    let sloppy = CLEAN
        .replace("concurrency: 2", "Concurrency: '2'")
        .replace(
            "kind: Package",
            "Kind: package\nstatus: {buildstatus: none}",
        )
        .replace("containerPort", "containerport")
        .replace("'7'", "7")
        .replace("'1'", "1")
        .replace("'0.5'", "0.5")
        .replace("true", "yes")
        .replace(
            "{name: p}",
            "{name: p, namespace: '', creationTimestamp: null, uid: x}",
        )
        .replace(
            "  onceOnly",
            "  secrets: null\n  <<: {concurrency: null}\n  onceOnly",
        );
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    for content in [
        sloppy.into_bytes(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")).into_bytes(),
        format!(
            "# top\n---\n---\n{}---\n# end",
            CLEAN.replace("---\n", "--- # next\n\u{feff}# note\n")
        )
        .into_bytes(),
        utf16,
    ] {
        let junk = &b"\x00\x05 not: [yaml"[..];
        let files = [
            ("sub/ALL.YML", &*content),
            ("._all.yaml", junk),
            ("old.yaml", junk),
            (".specignore", b"old.*\r\n"),
            ("README", junk),
        ];
        let specs = read(&files).unwrap();
        assert_eq!(specs.objects, clean().objects);
        assert_eq!(specs.warnings, [""; 0]);
    }
}

#[test]
fn what_is_left_out_is_said() {
    let extra = format!(
        "{}---\nkind: Secret\napiVersion: v1\n",
        CLEAN.replace("onceOnly", "onlyOnce")
    );
    let warnings = read(&[("all.yaml", extra.as_bytes())]).unwrap().warnings;
    assert!(
        warnings[0].starts_with("all.yaml: spec.onlyOnce is not")
            && warnings[1].contains("\"Secret\""),
        "{warnings:?}"
    );
}

#[test]
fn a_mistake_names_its_file_and_cause() {
    for (from, to, cause) in [
        (
            "kind: Function",
            "kind: Funtion",
            "all.yaml: there is no kind \"Funtion\"; did you mean Function?",
        ),
        (
            "kind: Function",
            "kind: Lambda",
            "fission.io has no kind \"Lambda\"",
        ),
        ("kind: Function", "knid: Function", "has no kind"),
        (
            "kind: ArchiveUploadSpec",
            "kind: ArchiveUploadSpek",
            "did you mean ArchiveUploadSpec?",
        ),
        (
            "fission.io/v1\nkind: Function",
            "fision.io/v1\nkind: Function",
            "write apiVersion: fission.io/v1",
        ),
        (
            "concurrency",
            "concurency",
            "spec.concurency is not a known field; did you mean concurrency?",
        ),
        ("name: code", "name: other", "no ArchiveUploadSpec"),
        ("include: [src/*]", "include: [build/*.zip]", "build/*.zip"),
        (
            "  concurrency: 2",
            "  concurrency: 2\n  Concurrency: 3",
            "all.yaml: spec.concurrency is given twice",
        ),
        ("  concurrency: 2", "\tconcurrency: 2", "line 10"),
        (
            "{name: f,",
            "{name: ../f,",
            "all.yaml: the name of function/../f",
        ),
        (
            "metadata: {name: p}",
            "metadata: p",
            "a Package has no metadata",
        ),
        (
            "kind: Package\nmetadata: {name: p}",
            "kind: Environment\nmetadata: {name: python}",
            "given twice",
        ),
    ] {
        let error = format!(
            "{:#}",
            read(&[("all.yaml", CLEAN.replace(from, to).as_bytes())])
                .err()
                .expect(cause)
        );
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn moving_takes_references_along() {
    let mut specs = clean();
    specs.move_to("team");
    assert!(
        specs
            .objects
            .iter()
            .all(|object| object["metadata"]["namespace"] == "team")
    );
    assert_eq!(specs.objects[2]["spec"]["environment"]["namespace"], "team");
}

#[test]
fn other_programs_documents_are_only_skipped() {
    let others = "\
{apiVersion: pkg.example.io/v1, kind: Function}
---
{kind: Kustomization}
---
{replicas: 1}
---
{apiVersion: fission.io/v1, kind: Platform}";
    let specs = read(&[
        ("all.yaml", CLEAN.as_bytes()),
        ("others.yaml", others.as_bytes()),
    ])
    .unwrap();
    assert_eq!(specs.objects, clean().objects);
    assert_eq!(specs.warnings.len(), 4);
}

#[test]
fn an_archive_holds_no_secret_that_it_does_not_name() {
    let names = "src/main.py src/.env src/.npmrc src/tls.pem dist/app.js dist/tls.pem target/a.jar \
        target/b.jar";
    let tree = Tree::of(&names.split(' ').map(|name| (name, "x")).collect::<Vec<_>>());
    tree.write(".gitignore", "*.pem\ndist/*\n*.jar");
    let outside = Tree::of(&[("key", "x")]);
    tree.link("src/shared", outside.path("key"));
    let read = |include: &str| {
        let specs = CLEAN
            .replace("[src/*]", include)
            .replace("deployment:", "source:");
        tree.write(
            "specs/all.yaml",
            specs.replace("package: {", "package: {functionName: app.handler, "),
        );
        Specs::read(&tree.path("")).unwrap()
    };
    for (include, expected) in [
        ("[src/*]", "main.py"),
        ("[./dist/../src/*, src/.*]", "main.py"),
        ("[src]", "src/main.py"),
        (
            "[src/main.py, src/tls.pem, src/.env, src/.npmrc]",
            ".env main.py tls.pem",
        ),
        ("[dist/*, src/*.py]", "app.js main.py"),
        ("[target/*.jar]", "a.jar b.jar"),
    ] {
        let specs = read(include);
        assert_eq!(
            zipped_names(specs.code_of(&specs.objects[1])[0]).join(" "),
            expected,
            "{include}"
        );
    }
    let specs = read("[src/*]");
    assert_eq!(specs.objects[1]["spec"]["buildSecret"], "p-build-settings");
    assert_eq!(
        specs.settings_of(&specs.objects[1]),
        [(".npmrc".into(), b"x".to_vec())].into()
    );
    assert_eq!(specs.warnings.len(), 4, "{:?}", specs.warnings);
}
