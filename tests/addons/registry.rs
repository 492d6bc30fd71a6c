//! OCI packages, from a real registry that wants a password.

use std::{fs, io::Write, net::SocketAddr, process::Command};

use crate::harness::*;

/// `puller:s3cret`, as the registry keeps it.
const HTPASSWD: &str = "puller:$2y$04$abcdefghijklmnopqrstuuLZYjhNQAOdpbzt4WxWlUHjv1wsyH5DG";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

struct Registry {
    address: SocketAddr,
    _server: Daemon,
    folder: tempfile::TempDir,
}

impl Registry {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let address = SocketAddr::new(*NODE, 5000);
        let config = json!({
            "version": "0.1",
            "log": {"level": "error", "accesslog": {"disabled": true}},
            "http": {"addr": address},
            "storage": {"filesystem": {"rootdirectory": folder.path()}},
            "auth": {"htpasswd": {"realm": "test", "path": "htpasswd"}},
        });
        fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
        fs::write(folder.path().join("htpasswd"), HTPASSWD).unwrap();
        let _server = Daemon::start(
            Command::new("docker-registry")
                .args(["serve", "config.yml"])
                .current_dir(&folder),
            address,
        );
        Self {
            address,
            _server,
            folder,
        }
    }

    fn send(&self, method: &str, path: &str, kind: &str, body: &[u8]) -> Reply {
        let call = Call::new(method, self.address, path)
            .header("content-type", kind)
            .body(body);
        let reply = call
            .header(
                "authorization",
                &format!("Basic {}", base64("puller:s3cret")),
            )
            .send();
        assert!(reply.status < 300, "{reply:?}");
        reply
    }

    fn blob(&self, kind: &str, content: &[u8]) -> Value {
        let started = self.send("POST", "/v2/team/code/blobs/uploads/", kind, b"");
        let digest = format!("sha256:{}", sha256(content));
        let location = started.header("location");
        self.send(
            "PUT",
            &format!(
                "{}&digest={digest}",
                &location[location.find("/v2/").unwrap()..]
            ),
            "application/octet-stream",
            content,
        );
        json!({"mediaType": kind, "digest": digest, "size": content.len()})
    }

    fn manifest(&self, manifest: Value) -> Value {
        let kind = manifest.text("/mediaType");
        let body = manifest.to_string();
        self.send(
            "PUT",
            "/v2/team/code/manifests/latest",
            kind,
            body.as_bytes(),
        );
        json!({
            "mediaType": kind,
            "digest": format!("sha256:{}", sha256(&body)),
            "size": body.len(),
        })
    }

    /// Pushes an image of these layers as `latest`, and returns its descriptor.
    fn push(&self, layers: &[&[(&str, &str)]]) -> Value {
        let mut pushed = Vec::new();
        for files in layers {
            pushed.push(self.blob(
                "application/vnd.oci.image.layer.v1.tar+gzip",
                &tar_gz(files),
            ));
        }
        let config = self.blob("application/vnd.oci.image.config.v1+json", b"{}");
        self.manifest(
            json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": pushed}),
        )
    }
}

#[test]
fn images_are_pulled_by_digest_with_a_pull_secret_under_both_executors() {
    let ns = Namespace::exclusive("oci");
    let registry = Registry::start();
    let lister = "import os\ndef main():\n    return ' '.join(sorted(set(os.listdir(os.path.dirname(__file__))) - {'__pycache__'}))\n";
    let image = registry.push(&[
        &[("app/main.py", lister), ("app/old", ""), ("etc/other", "")],
        &[("app/.wh.old", ""), ("app/new", "")],
    ]);
    let platform = json!({"platform": {"os": "linux", "architecture": "amd64"}});
    let index = json!({
        "schemaVersion": 2,
        "mediaType": "application/vnd.oci.image.index.v1+json",
        "manifests": [merged(image.clone(), platform)],
    });
    let index = registry.manifest(index);
    // The tag moves on, and a registry's disk is not to be trusted.
    let tampered = registry.push(&[&[("app/main.py", "def main(): return 'moved'")]]);
    let layer = sha256(tar_gz(&[("app/main.py", "def main(): return 'moved'")]));
    let stored = registry.folder.path().join(format!(
        "docker/registry/v2/blobs/sha256/{}/{layer}/data",
        &layer[..2]
    ));
    fs::OpenOptions::new()
        .write(true)
        .open(stored)
        .unwrap()
        .write_all(b"evil")
        .unwrap();

    let oci = |name, image: &Value, secrets: Value| {
        let oci = json!({
            "image": format!("{}/team/code:latest", registry.address),
            "digest": image["digest"],
            "subPath": "/app/",
            "imagePullSecrets": secrets,
        });
        package(name, json!({"type": "oci", "oci": oci}))
    };
    let login = |password: &str| {
        let config = json!({
            "auths": {registry.address.to_string(): {"username": "puller", "password": password}},
        });
        merged(
            secret("login", json!({".dockerconfigjson": config.to_string()})),
            json!({"type": "kubernetes.io/dockerconfigjson"}),
        )
    };
    let _settings = Settings::apply(&ns, json!({"insecureRegistries": [registry.address]}));
    let with_login = || json!([{"name": "login"}]);
    ns.deploy(&[
        python(2),
        login("wrong"),
        oci("image", &image, with_login()),
        oci("index", &index, with_login()),
        oci("anonymous", &image, json!([])),
        oci("tampered", &tampered, with_login()),
        function("pooled", from_package("image")),
        function("anonymous", from_package("anonymous")),
        function("tampered", from_package("tampered")),
        newdeploy("deployed", json!({}), from_package("index")),
    ]);
    let fails = |name: &str, cause| {
        ns.call(&format!("/{name}"))
            .assert_error(500, "specialization_failed");
        assert_mentions(
            ns.wait_problem(&format!("function/{name}"), "FetchFailed")
                .condition("Ready")
                .text("/message"),
            cause,
        );
    };
    fails("pooled", "refuses the login");
    fails("anonymous", "wants a login");
    ns.apply(&[login("s3cret")]);
    assert_eq!(
        until(
            "the mended login is used",
            || ns.call("/pooled"),
            |reply| reply.status == 200
        )
        .text(),
        "main.py new"
    );
    assert_eq!(ns.call("/deployed").text(), "main.py new");
    fails("tampered", "sha256 checksum");
    let visible = ns.kubectl(&["get", "fissile,deployments,pods,events", "--output=json"]);
    assert!(!visible.contains("s3cret") && !visible.contains(&base64("puller:s3cret")));
}
