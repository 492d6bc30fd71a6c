"""The Node builder, on lock files that the package managers themselves write."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from harness import reserve_port
from indexes import BUILD_TIMEOUT, SECRET, bare_environment, build, write_files

MANAGERS = Path(os.environ["NODE_PATH"].split(":")[-1])
LOCKERS = {
    "npm": ["npm", "install", "--package-lock-only", "--no-audit"],
    "pnpm": [MANAGERS / "pnpm/bin/pnpm.cjs", "install", "--lockfile-only"],
    "yarn-classic": [MANAGERS / "yarn/bin/yarn.js", "install"],
    "yarn-berry": [MANAGERS / "@yarnpkg/cli-dist/bin/yarn.js", "install", "--mode=update-lockfile"],
}
ABOUT = {"name": "shop", "dependencies": {"tea": "^1.0.0"}, "devDependencies": {"linter": "1"}}


def settings_for(index):
    url = f"http://{index.host}"
    return {
        ".npmrc": f"registry={url}/\n//{index.host}/:_authToken={SECRET}\nalways-auth=true\n",
        ".yarnrc": f'registry "{url}/"\ndisable-self-update-check true\n',
        ".yarnrc.yml": f"npmRegistryServer: {url}\nunsafeHttpWhitelist: [127.0.0.1]\n"
        f"npmAuthToken: {SECRET}\nnpmAlwaysAuth: true\nenableTelemetry: false\n",
    }


@pytest.fixture(params=LOCKERS)
def lock(request, index, tmp_path):
    """A lock file that was made before the index had the versions 1.1.0."""
    index.add_tarball("linter", "1.0.0")
    index.add_tarball("water", "1.0.0")
    index.add_tarball("tea", "1.0.0", {"water": "^1.0.0"})
    laptop = tmp_path / "laptop"
    write_files(laptop, {"shop/package.json": json.dumps(ABOUT), **settings_for(index)})
    env = {**bare_environment(), "HOME": laptop, "NPM_CONFIG_UPDATE_NOTIFIER": "false"}
    env["YARN_CACHE_FOLDER"] = laptop / "cache"
    command = LOCKERS[request.param]
    subprocess.run(command, cwd=laptop / "shop", env=env, timeout=BUILD_TIMEOUT, check=True)
    index.add_tarball("water", "1.1.0")
    index.add_tarball("tea", "1.1.0", {"water": "^1.0.0"})
    (file,) = (laptop / "shop").glob("*lock*")
    return {file.name: file.read_text()}


def variables_for(index):
    return {"NPM_CONFIG_REGISTRY": f"http://{index.host}/", "NPM_TOKEN": SECRET}


def versions(built):
    """Of tea and its water, from a copy with no links, such as a zip gives."""
    assert built.status == 0
    copy = shutil.copytree(built.folder, built.folder.with_name("unzipped"))
    assert not (copy / "node_modules/linter").exists()
    return subprocess.check_output(["node", "--print", "require('tea')"], cwd=copy, text=True)


def test_a_lock_decides_the_versions_and_the_build_script_has_the_dev_tools(lock, index, tmp_path):
    about = {**ABOUT, "scripts": {"build": "node --print \"require('linter')\" > made"}}
    files = {"package.json": json.dumps(about), **lock}
    built = build("node", tmp_path, files, variables_for(index))
    assert versions(built) == "1.0.0 1.0.0\n"
    assert (built.folder / "made").read_text() == "1.0.0\n"
    assert not built.holds(SECRET)


def test_the_builds_settings_are_used_and_none_is_left_in_the_result(lock, index, tmp_path):
    files = {"package.json": json.dumps(ABOUT), ".netrc": SECRET, **lock}
    saved_on_windows = {name: text.replace("\n", "\r\n") for name, text in files.items()}
    built = build("node", tmp_path, saved_on_windows, settings=settings_for(index))
    assert versions(built) == "1.0.0 1.0.0\n"
    assert not built.holds(SECRET)


@pytest.mark.parametrize("lock", ["yarn-berry"], indirect=True)
@pytest.mark.parametrize(("token_host", "status"), [("", 0), ("other.invalid", 1)])
def test_yarn_berry_heeds_no_proxy_and_the_tokens_host(lock, token_host, status, index, tmp_path):
    variables = {**variables_for(index), "NPM_REGISTRY": token_host, "NO_PROXY": ".a, 127.0.0.1"}
    with reserve_port() as deaf:
        variables["HTTP_PROXY"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        built = build("node", tmp_path, {"package.json": json.dumps(ABOUT), **lock}, variables)
    assert (built.status, "anonymous user" in built.log) == (status, bool(status))


def test_a_lock_that_is_out_of_date_fails_the_build(lock, index, tmp_path):
    about = {**ABOUT, "dependencies": {"tea": "^1.1.0"}}
    built = build(
        "node", tmp_path, {"package.json": json.dumps(about), **lock}, variables_for(index)
    )
    assert built.status == 1
    assert re.search("are in sync|OUTDATED_LOCKFILE|needs to be updated|lacks tea@", built.log)


@pytest.mark.parametrize("lock", ["yarn-classic"], indirect=True)
def test_a_yarn_lock_made_on_the_public_registry_installs_from_the_one_set(lock, index, tmp_path):
    ask = [LOCKERS["yarn-classic"][0], "config", "get", "registry"]
    env = {**bare_environment(), "HOME": tmp_path}
    public = subprocess.check_output(ask, cwd="/", env=env, text=True).strip()
    files = {
        "package.json": json.dumps({**ABOUT, "packageManager": "yarn@1.22.22"}),
        "yarn.lock": lock["yarn.lock"].replace(f"http://{index.host}", public),
        "package-lock.json": "{}",
    }
    built = build("node", tmp_path, files, variables_for(index))
    assert versions(built) == "1.0.0 1.0.0\n"
    assert "package-lock.json is not used" in built.log


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"bun.lock": ""}, "cannot install from bun.lock"),
        ({"deno.lock": ""}, "cannot install from deno.lock"),
        ({"yarn.lock": "", "pnpm-lock.yaml": ""}, "both pnpm-lock.yaml and yarn.lock"),
        ({"package.json": "{"}, "package.json cannot be read"),
    ],
)
def test_what_it_cannot_honour_fails_the_build_and_names_the_cause(files, cause, tmp_path):
    built = build("node", tmp_path, {"package.json": "{}", **files})
    assert built.status == 1
    assert cause in built.log


def test_a_list_of_dependencies_alone_builds_a_layer_that_can_be_moved(lock, index, tmp_path):
    about = {**ABOUT, "main": "absent.js", "bin": "absent.js", "scripts": {"test": "exit 1"}}
    files = {"package.json": json.dumps(about), **lock}
    built = build("node", tmp_path, files, variables_for(index))
    assert versions(built) == "1.0.0 1.0.0\n"
    for link in filter(Path.is_symlink, built.folder.rglob("*")):
        assert not link.readlink().is_absolute()
        assert link.resolve(strict=True).is_relative_to(built.folder)
