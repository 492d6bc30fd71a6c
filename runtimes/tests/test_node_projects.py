"""The Node builder on workspaces, local dependencies and install scripts."""

import json
import subprocess
from pathlib import Path

import pytest
from test_node_builder import LOCKERS, settings_for, variables_for

from indexes import BUILD_TIMEOUT, SECRET, as_sent, bare_environment, build, write_files

COMPILE = "compiler && node --print \"'module.exports = ' + JSON.stringify(%s)\" > out.js"


@pytest.fixture(autouse=True)
def registry(index):
    index.add_tarball("compiler", "1.0.0", bin={"compiler": "index.js"})
    index.add_tarball("unused", "1.0.0")
    index.add_tarball("water", "1.0.0")
    index.add_tarball("water", "2.0.0")
    index.add_tarball("tea", "1.0.0", {"water": "^1.0.0"}, bin={"tea": "index.js"})


def package(name, **fields):
    return json.dumps({"name": name, "version": "1.0.0", **fields})


def lock_of(manager, files, index, tmp_path, folder=""):
    """The lock file that the package manager writes in this folder of the repository."""
    laptop = tmp_path / "laptop"
    write_files(laptop, settings_for(index))
    write_files(laptop / "repository", files)
    env = {**bare_environment(), "HOME": laptop, "NPM_CONFIG_UPDATE_NOTIFIER": "false"}
    env |= {"YARN_CACHE_FOLDER": laptop / "cache", "NPM_CONFIG_IGNORE_SCRIPTS": "true"}
    command = LOCKERS[manager] + ["--ignore-scripts"] * (manager == "yarn-classic")
    place = laptop / "repository" / folder
    subprocess.run(command, cwd=place, env=env, timeout=BUILD_TIMEOUT, check=True)
    (file,) = place.glob("*lock*")
    return {str(Path(folder, file.name)): file.read_text()}


def evaluate(built, expression):
    """In a folder that has been moved, as it is on its way to a pod."""
    assert built.status == 0
    assert not built.holds(SECRET)
    built.folder = built.folder.rename(built.folder.with_name("moved"))
    for link in filter(Path.is_symlink, built.folder.rglob("*")):
        assert link.resolve(strict=True).is_relative_to(built.folder)
    command = ["node", "--print", expression]
    return subprocess.check_output(command, cwd=built.folder, text=True).strip()


def holds_package(built, name):
    return any(built.folder.rglob(f"node_modules/{name}"))


def workspace(manager):
    member = "workspace:*" if manager in ("pnpm", "yarn-berry") else "*"
    files = {
        "package.json": package(
            "root",
            private=True,
            workspaces=["apps/*", "libs/*"],
            scripts={"postinstall": "exit 1"},
        ),
        "apps/till/package.json": package(
            "till",
            dependencies={"@shop/menu": member, "water": "^2.0.0"},
            devDependencies={"compiler": "1", "rules": member},
            scripts={"build": COMPILE % "require('@shop/menu') + require('rules')"},
        ),
        "libs/menu/package.json": package(
            "@shop/menu",
            main="out.js",
            dependencies={"kettle": member},
            devDependencies={"compiler": "1"},
            scripts={"build": COMPILE % "require('kettle')"},
        ),
        "libs/kettle/package.json": package("kettle", dependencies={"tea": "^1.0.0"}),
        "libs/kettle/index.js": "module.exports = require('tea')",
        "libs/rules/package.json": package("rules"),
        "libs/rules/index.js": "module.exports = ' by the rules'",
    }
    if manager == "pnpm":
        files["pnpm-workspace.yaml"] = "packages: [apps/*, libs/*]"
    return files


@pytest.mark.parametrize("manager", LOCKERS)
def test_a_member_is_built_after_those_it_needs_with_the_roots_lock(manager, index, tmp_path):
    files = workspace(manager)
    unsent = {"apps/site/package.json": package("site", dependencies={"unused": "1"})}
    files |= lock_of(manager, files | unsent, index, tmp_path)
    index.add_tarball("tea", "1.1.0", {"water": "^1.0.0"})
    built = build("node", tmp_path, as_sent(files, "apps/till", ""), settings=settings_for(index))
    loaded = "[require('./out.js'), require('@shop/menu'), require('water')]"
    seen = evaluate(built, f"{loaded}.join()")
    assert seen == "1.0.0 1.0.0 by the rules,1.0.0 1.0.0,2.0.0"
    assert not any(holds_package(built, name) for name in ("compiler", "unused", "rules"))
    assert not built.holds("module.exports = ' by the rules'")


@pytest.mark.parametrize("manager", ["npm", "pnpm", "yarn-berry"])
def test_a_workspace_needs_no_lock(manager, index, tmp_path):
    files = as_sent(workspace(manager), "apps/till", "")
    built = build("node", tmp_path, files, variables_for(index))
    assert evaluate(built, "require('@shop/menu')") == "1.0.0 1.0.0"


@pytest.mark.parametrize("manager", LOCKERS)
def test_a_folder_beside_the_project_is_installed_and_built_first(manager, index, tmp_path):
    files = {
        "api/package.json": package("api", dependencies={"common": "file:../common"}),
        "common/package.json": package(
            "common",
            dependencies={"tea": "1"},
            devDependencies={"compiler": "1"},
            scripts={"build": COMPILE % "'built'"},
        ),
        "common/index.js": "module.exports = require('./out.js') + ' ' + require('tea')",
    }
    files |= lock_of(manager, files, index, tmp_path, "api")
    built = build("node", tmp_path, as_sent(files, "api"), variables_for(index))
    assert evaluate(built, "require('common')") == "built 1.0.0 1.0.0"
    assert not holds_package(built, "compiler")


@pytest.mark.parametrize("manager", LOCKERS)
def test_install_scripts_run_with_the_dev_tools_but_install_no_git_hooks(manager, index, tmp_path):
    index.add_tarball("native", "1.0.0", scripts={"postinstall": "echo compiled > made"})
    about = package(
        "shop",
        dependencies={"native": "1", "tea": "1"},
        devDependencies={"compiler": "1"},
        scripts={"postinstall": f"husky install && {COMPILE % 7}", "prepare": "husky"},
        # This release of Yarn runs no other dependency's scripts.
        dependenciesMeta={"native": {"built": True}} if manager == "yarn-berry" else {},
    )
    files = {"package.json": about}
    files |= lock_of(manager, files, index, tmp_path)
    built = build("node", tmp_path, files, variables_for(index))
    made = "require('./out.js') + ' ' + fs.readFileSync('node_modules/native/made')"
    assert evaluate(built, made) == "7 compiled"
    assert [file.name for file in built.folder.glob("node_modules/.bin/*")] == ["tea"]
    assert not holds_package(built, "compiler")
    assert json.loads((built.folder / "package.json").read_text()) == json.loads(about)


@pytest.mark.parametrize(
    "choice", [{"pnpm": {"onlyBuiltDependencies": []}}, {"packageManager": "pnpm@10.34.10"}]
)
def test_pnpm_runs_no_script_that_the_project_has_not_allowed(choice, index, tmp_path):
    index.add_tarball("native", "1.0.0", scripts={"postinstall": "echo compiled > made"})
    listed = {"dependencies": {"native": "1"}}
    files = lock_of("pnpm", {"package.json": package("shop", **listed)}, index, tmp_path)
    files["package.json"] = package("shop", **listed, **choice)
    built = build("node", tmp_path, files, variables_for(index))
    assert evaluate(built, "fs.existsSync('node_modules/native/made')") == "false"


def test_a_zips_one_folder_is_built_in_place(index, tmp_path):
    about = package("shop", dependencies={"tea": "1"})
    files = {"shop-main/package.json": about, "shop-main/.npmrc": f"#{SECRET}", "__MACOSX/a": ""}
    built = build("node", tmp_path, files, variables_for(index))
    assert evaluate(built, "require('./shop-main/node_modules/tea')") == "1.0.0 1.0.0"


def test_a_layout_that_leaves_the_source_is_refused(tmp_path):
    built = build("node", tmp_path, as_sent({"../up/package.json": "{}"}, "../up"))
    assert (built.status, "names a folder outside" in built.log) == (1, True)


def test_a_failed_download_does_not_log_the_registrys_password(index, tmp_path):
    # It has no dependencies: pnpm downloads several at once, and reports only the first to fail.
    del index.files["/unused/-/unused-1.0.0.tgz"]
    files = {"package.json": package("shop", dependencies={"unused": "1"})}
    files["pnpm-workspace.yaml"] = "packages: []"
    registry = {"NPM_CONFIG_REGISTRY": f"http://builder:{SECRET}@{index.host}/"}
    index.files["/unused"] = index.files["/unused"].replace(b"//", f"//builder:{SECRET}@".encode())
    built = build("node", tmp_path, files, registry)
    assert (built.status, SECRET in built.log, "builder:****@" in built.log) == (1, False, True)


def test_a_script_that_prints_credentials_logs_none(index, tmp_path):
    halves = "printf ${NPM_TOKEN%???}; sleep 0.1; echo ${NPM_TOKEN#???}"
    script = f"{halves}; cat ~/.npmrc >&2; printf last"
    files = {"package.json": package("shop", scripts={"build": script})}
    settings = {".npmrc": "//registry.example/:_authToken=other-token"}
    built = build("node", tmp_path, files, variables_for(index), settings)
    assert (built.status, SECRET in built.log, "other-token" in built.log) == (0, False, False)
    assert "\n****\n//registry.example/:_authToken=****\n" in built.log
    assert built.log.endswith("last")
