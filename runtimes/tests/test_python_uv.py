"""When the Python builder installs with uv, and that the result is the one that pip would give."""

import random
import sys

import pytest
from test_python_builder import installed

from harness import RUNTIMES
from indexes import SECRET, Index, build

sys.path.append(str(RUNTIMES / "python"))
from fissile_builder.pip_settings import NeedsPip, has_hashes, read_settings, translate


def url(index):
    return f"http://builder:{SECRET}@{index.host}/simple"


def used_uv(built):
    assert SECRET not in built.log
    return "installing with uv" in built.log and "installing with pip" not in built.log


def test_a_layer_gets_the_best_version_of_all_indexes_and_nothing_else(index, tmp_path):
    with Index() as extra:
        for server, versions in ((index, ["2.0", "1.0"]), (extra, ["1.0", "2.0"])):
            server.add_wheel("tea", versions[0])
            server.add_wheel("milk", versions[1])
        variables = {"PIP_INDEX_URL": url(index), "PIP_EXTRA_INDEX_URL": url(extra)}
        files = {"requirements.txt": "tea # hot\n-r more/list.txt", "more/list.txt": "milk"}
        built = build("python", tmp_path, files, {**variables, "UV_RESOLUTION": "lowest"})
        extra.shutdown()
    assert installed(built) == {"tea": "2.0", "milk": "2.0"}
    assert used_uv(built)
    assert not list(built.folder.glob(".*"))


def test_uv_takes_pip_conf_and_netrc_and_goes_through_the_proxy(index, tmp_path):
    index.add_wheel("tea", "1.0")
    index.files |= {f"http://index.invalid{path}": body for path, body in index.files.items()}
    settings = {
        "pip.conf": "[global]\nindex_url=http://index.invalid/simple\ntrusted-host=index.invalid",
        ".netrc": f"machine index.invalid login builder password {SECRET}\n",
    }
    proxy = {"HTTP_PROXY": f"http://{index.host}"}
    built = build("python", tmp_path, {"requirements.txt": "tea"}, proxy, settings)
    assert installed(built) == {"tea": "1.0"}
    assert used_uv(built)


@pytest.mark.parametrize(
    ("requirements", "variables", "reason"),
    [
        ("tea", {"PIP_PRE": "1"}, "uv has no equivalent of the setting pre"),
        ("--pre\ntea", {}, "the requirements have an option"),
    ],
)
def test_pip_does_what_uv_cannot_be_told(index, tmp_path, requirements, variables, reason):
    index.add_wheel("tea", "1.0")
    index.add_wheel("tea", "2.0rc1")
    variables = {"PIP_INDEX_URL": url(index), **variables}
    built = build("python", tmp_path, {"requirements.txt": requirements}, variables)
    assert installed(built) == {"tea": "2.0rc1"}
    assert f"installing with pip: {reason}" in built.log


def test_one_hash_means_that_every_package_needs_one(index, tmp_path):
    digest = index.add_wheel("tea", "1.0", ["milk"])
    index.add_wheel("milk", "1.0")
    files = {"requirements.txt": f"tea==1.0 \\\n  --hash={digest}"}
    assert build("python", tmp_path, files, {"PIP_INDEX_URL": url(index)}).status == 1


def test_variables_win_over_the_install_section_and_that_over_the_global_one(tmp_path):
    file = tmp_path / "pip.conf"
    file.write_text("[install]\ntimeout=2\nindex-url=b\n[global]\ntimeout=1\nindex-url=a\ncert=/ca")
    settings = read_settings({"PIP_CONFIG_FILE": str(file), "PIP_DEFAULT_TIMEOUT": "3"})
    expected = {"UV_HTTP_TIMEOUT": "3", "UV_INDEX_URL": "b", "SSL_CERT_FILE": "/ca"}
    assert translate(settings, []).variables.items() >= expected.items()


def test_a_plain_http_index_that_pip_would_ignore_is_left_to_pip():
    with pytest.raises(NeedsPip, match="not trusted"):
        translate({"extra-index-url": "https://a.invalid http://b.invalid"}, [])


def test_a_list_goes_to_uv_only_if_every_line_is_plain(tmp_path):
    plain = ["", "# -e .", "a", "a[b]>=1 ; os_name == 'posix' # c", "a==1 \\\n --hash=sha256:0"]
    other = ["-e .", "./a", "a.whl", "a @ file:///a", "-i x", "a==${V}", "-r list.txt", "-r no"]
    chance = random.Random(1)
    file = tmp_path / "list.txt"
    for _ in range(300):
        lines = chance.choices(plain * 4 + other, k=chance.randrange(5))
        file.write_text("\n".join(lines))
        if set(lines) & set(other):
            with pytest.raises(NeedsPip):
                has_hashes(file)
        else:
            assert has_hashes(file) == (plain[-1] in lines)
