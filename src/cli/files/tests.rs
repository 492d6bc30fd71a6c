use super::*;
use crate::cli::{
    code::Code,
    testing::{Tree, zipped_text},
};

fn try_gather(
    tree: &Tree,
    folder: &str,
    entry_point: &str,
    purpose: Use,
) -> anyhow::Result<Gathered> {
    let root = tree.path(folder).canonicalize().unwrap();
    gather(&Request {
        root: &root,
        tops: contents(&root)?,
        excluded: &[],
        entry_points: &[entry_point.into()],
        purpose,
    })
}

fn plain(tree: &Tree, folder: &str) -> Gathered {
    try_gather(tree, folder, "", Use::Plain).unwrap()
}

/// Without folders and Git's own files.
fn names(gathered: &Gathered) -> Vec<&str> {
    let all = gathered.listing.paths.keys().map(String::as_str);
    all.filter(|name| !name.ends_with('/') && !name.ends_with(".gitignore"))
        .collect()
}

#[track_caller]
fn assert_said(gathered: &Gathered, words: &str) {
    assert!(
        gathered.notes.iter().any(|note| note.contains(words)),
        "{words:?} is not in {:?}",
        gathered.notes
    );
}

fn empty(names: &'static str) -> Vec<(&'static str, &'static str)> {
    names.split_whitespace().map(|name| (name, "")).collect()
}

#[test]
fn what_git_ignores_is_left_out_wherever_the_rule_stands() {
    let tree = Tree::of(&empty(
        "repo/fn/main.py repo/fn/a.pem repo/fn/public.pem repo/fn/local.json repo/fn/mine
         repo/fn/lib/b.key repo/fn/lib/local.json repo/fn/conf/default.json repo/fn/conf/prod.json",
    ));
    tree.write(".gitignore", "*.py\n");
    tree.write(
        "repo/.gitignore",
        "\u{feff}*.pem\r\n/fn/local.json\r\nconf/\r\n",
    );
    tree.write("repo/fn/.gitignore", b"# caf\xe9\n!public.pem\n[z-a]\n");
    tree.write("repo/fn/lib/.gitignore", "*.key");
    tree.git("repo", "init");
    tree.git("repo", "add --force fn/conf/default.json");
    tree.write("repo/.git/info/exclude", "mine");
    let gathered = plain(&tree, "repo/fn");
    assert_eq!(
        names(&gathered),
        [
            "conf/default.json",
            "lib/local.json",
            "main.py",
            "public.pem"
        ]
    );
    assert_said(
        &gathered,
        "leaving out a.pem, which Git ignores; `!/a.pem` in .fissileignore keeps it",
    );
    assert_eq!(gathered.notes.len(), 5);

    tree.write("repo/fn/.fissileignore", "!/a.pem\n!/conf/prod.json\nlib");
    assert_eq!(
        names(&plain(&tree, "repo/fn")),
        [
            "a.pem",
            "conf/default.json",
            "conf/prod.json",
            "main.py",
            "public.pem"
        ]
    );
}

#[test]
fn outside_a_repository_only_the_folders_own_rules_count() {
    let tree = Tree::of(&[
        (".gitignore", "a"),
        ("fn/.gitignore", "b"),
        ("fn/a", ""),
        ("fn/sub/b", ""),
    ]);
    assert_eq!(names(&plain(&tree, "fn")), ["a"]);
}

#[test]
fn a_list_of_what_to_keep_lets_no_secret_through() {
    let tree = Tree::of(&empty("main.py local.py notes.md .env"));
    tree.write(".gitignore", "local.py\n.env");
    tree.write(".fissileignore", "*\n!*.py");
    assert_eq!(names(&plain(&tree, "")), ["main.py"]);
    tree.write(".fissileignore", "!.env*");
    assert_eq!(names(&plain(&tree, "")), [".env", "main.py", "notes.md"]);
}

#[test]
fn ignored_output_that_holds_the_entry_point_is_kept_without_its_secrets() {
    for rule in [
        "dist/",
        "/dist",
        "dist/*",
        "dist/**",
        "*.js",
        "dist\ndist/*  ",
    ] {
        let tree = Tree::of(&empty(
            "dist/app.js dist/parts/a.js dist/tls.pem dist/.env tools/dist/tls.pem",
        ));
        tree.write(".gitignore", format!("*.pem\n{rule}"));
        let gathered = try_gather(&tree, "", "dist/app.handler", Use::Plain).unwrap();
        assert_eq!(
            names(&gathered),
            ["dist/app.js", "dist/parts/a.js"],
            "{rule}"
        );
        assert_said(&gathered, "keeping what Git ignores by");

        tree.git("", "init");
        assert_eq!(
            names(&plain(&tree, "dist")),
            ["app.js", "parts/a.js"],
            "{rule}"
        );
        tree.write("package.json", r#"{"main": "./dist/app"}"#);
        assert_eq!(
            names(&plain(&tree, "")),
            ["dist/app.js", "dist/parts/a.js", "package.json"],
            "{rule}"
        );
    }
}

#[test]
fn ignored_output_that_is_not_the_code_stays_out() {
    let tree = Tree::of(&[
        (".gitignore", "dist\nindex.js"),
        ("main.py", ""),
        ("index.js", ""),
        ("dist/a.js", ""),
    ]);
    assert_eq!(names(&plain(&tree, "")), ["main.py"]);
}

#[test]
fn a_generated_list_of_dependencies_is_kept() {
    let tree = Tree::of(&empty("main.py requirements.txt keys.txt"));
    tree.write(".gitignore", "*.txt");
    assert_eq!(
        names(&try_gather(&tree, "", "", Use::Built).unwrap()),
        ["main.py", "requirements.txt"]
    );
}

#[test]
fn an_entry_point_that_would_be_left_out_is_refused() {
    let tree = Tree::of(&[
        ("fn/.fissileignore", "app"),
        ("fn/app/web.py", ""),
        ("other.py", ""),
    ]);
    tree.link("fn/main.py", "../other.py");
    for (entry_point, cause) in [
        ("app.web.handler", "app, which .fissileignore"),
        ("", "main.py, a link that leads"),
    ] {
        let error = try_gather(&tree, "fn", entry_point, Use::Plain)
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn installed_packages_go_whole_or_not_at_all() {
    let tree = Tree::of(&empty(
        "index.js node_modules/a/dist/a.js node_modules/a/.npmrc venv/pyvenv.cfg",
    ));
    tree.write(".gitignore", "node_modules\ndist");
    let with = |purpose| names(&try_gather(&tree, "", "", purpose).unwrap()).join(" ");
    assert_eq!(with(Use::Bundled), "index.js node_modules/a/dist/a.js");
    assert_eq!(
        [with(Use::Built), with(Use::Plain)],
        ["index.js", "index.js"]
    );
}

#[test]
fn a_link_lets_out_nothing_that_is_held_back() {
    let tree = Tree::of(&empty(
        "shared/util.py id_rsa fn/main.py fn/.env fn/conf/a.json fn/conf/prod.json",
    ));
    tree.write("fn/.gitignore", "/conf/prod.json");
    tree.link("shared/key", "../id_rsa");
    for (name, target) in [
        ("key", "../id_rsa"),
        ("shared", "../shared"),
        ("vars", ".env"),
        ("alias", "conf"),
    ] {
        tree.link(&format!("fn/{name}"), target);
    }
    tree.link("fn/.npmrc", tree.path("id_rsa"));
    let gathered = try_gather(&tree, "fn", "", Use::Built).unwrap();
    assert_eq!(names(&gathered), ["alias/a.json", "conf/a.json", "main.py"]);
    assert_eq!(gathered.settings, Settings::new());
    assert_said(&gathered, "shared, a link that leads outside the folder");
    assert_said(&gathered, "vars, a link to something that is left out");

    tree.write("fn/.fissileignore", "!/shared");
    assert_eq!(
        names(&plain(&tree, "fn")),
        ["alias/a.json", "conf/a.json", "main.py", "shared/util.py"]
    );
}

#[test]
fn a_link_to_nothing_or_in_a_circle_is_named() {
    for target in ["nowhere", "."] {
        let tree = Tree::of(&[]);
        tree.link("culprit", target);
        assert!(
            try_gather(&tree, "", "", Use::Plain)
                .err()
                .unwrap()
                .to_string()
                .contains("culprit")
        );
    }
}

#[test]
fn registry_settings_go_to_the_build_alone() {
    let tree = Tree::of(&[
        (".gitignore", ".npmrc"),
        (".npmrc", "\u{feff}token=1\r\n"),
        ("pip.ini", "[global]"),
        ("sub/.netrc", "machine elsewhere"),
        (
            "package.json",
            r#"{"dependencies": {"a": "https://me:pw@npm.example:8443/a.tgz"}}"#,
        ),
        (
            "deps/private.list",
            "a @ git+https://t0ken@git.example/a.git@v1",
        ),
    ]);
    let requirements =
        "\u{feff}-i https://me:p%40ss%20word@Index.example/simple\r\n-r deps/private.list\r\n";
    tree.write(
        "requirements.txt",
        requirements
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>(),
    );
    let gathered = try_gather(&tree, "", "", Use::Built).unwrap();
    assert_eq!(
        names(&gathered),
        ["deps/private.list", "package.json", "requirements.txt"]
    );
    let code = Code::of_files(&gathered.listing).unwrap();
    assert_eq!(
        zipped_text(&code, "requirements.txt"),
        "-i https://Index.example/simple\r\n-r deps/private.list\r\n"
    );
    assert_eq!(
        zipped_text(&code, "deps/private.list"),
        "a @ git+https://git.example/a.git@v1"
    );
    assert!(!zipped_text(&code, "package.json").contains("pw"));
    let setting =
        |name: &str| String::from_utf8_lossy(&gathered.settings[name]).replace("\n\n\n", "\n");
    assert_eq!(
        setting(".npmrc"),
        "token=1\n//npm.example:8443/:_auth=bWU6cHc=\n"
    );
    assert_eq!(setting("pip.conf"), "[global]");
    assert_eq!(
        setting(".netrc"),
        "machine index.example login me password \"p@ss word\"\n\
         machine git.example login t0ken password \"\"\n\
         machine npm.example login me password pw\n"
    );

    let unbuilt = plain(&tree, "");
    assert_eq!(
        Code::of_files(&unbuilt.listing).unwrap().sha256,
        code.sha256
    );
    assert_eq!(unbuilt.settings, Settings::new());
}

#[test]
fn two_logins_for_one_host_are_refused_without_being_shown() {
    let tree = Tree::of(&[(
        "requirements.txt",
        "-i https://a:one@index.example\n-f https://b:two@index.example",
    )]);
    let error = try_gather(&tree, "", "", Use::Built)
        .err()
        .unwrap()
        .to_string();
    assert!(
        error.contains("second login for index.example") && !error.contains("two"),
        "{error}"
    );
}

#[test]
fn ssh_keys_and_files_of_variables_are_left_out_with_no_rule_that_says_so() {
    let tree = Tree::of(&empty("main.py id_rsa id_rsa.pub keys/id_ed25519 prod.env"));
    assert_eq!(names(&plain(&tree, "")), ["id_rsa.pub", "main.py"]);
}
