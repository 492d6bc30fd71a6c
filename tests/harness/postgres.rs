//! A PostgreSQL server on the node, which pods can reach.

use std::{
    fs,
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, Stdio},
};

use tempfile::TempDir;

use super::{replicas::run, *};

const PASSWORD: &str = "s3cret";

pub struct Postgres {
    server: Option<Daemon>,
    address: SocketAddr,
    folder: TempDir,
    pki: Pki,
}

/// One of Debian's programs, run as its user: PostgreSQL refuses root.
fn program(name: &str, folder: &Path) -> Command {
    let versions = fs::read_dir("/usr/lib/postgresql").expect("run hack/prerequisites");
    let newest = versions.map(|entry| entry.unwrap().path()).max().unwrap();
    let mut command = Command::new("setpriv");
    command.args(["--reuid=postgres", "--regid=postgres", "--clear-groups"]);
    command.arg(newest.join("bin").join(name));
    command.current_dir(folder).args(["-D", "data"]);
    command
}

impl Postgres {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path();
        let pki = Pki::generate();
        for (name, content) in [
            ("password", PASSWORD),
            ("hosts", "host all all all scram-sha-256"),
            ("cert", &pki.cert),
            ("key", &pki.key),
        ] {
            fs::write(path.join(name), content).unwrap();
        }
        fs::set_permissions(path.join("key"), fs::Permissions::from_mode(0o600)).unwrap();
        run(&["chown", "--recursive", "postgres", path.to_str().unwrap()]);
        let made = program("initdb", path)
            .args(["--pwfile=password", "--no-sync", "--encoding=UTF8"])
            .output()
            .unwrap();
        assert!(made.status.success(), "{made:?}");
        let mut postgres = Self {
            server: None,
            address: unused_address(),
            folder,
            pki,
        };
        postgres.restart();
        postgres
    }

    pub fn restart(&mut self) {
        let mut server = program("postgres", self.folder.path());
        server.args([
            "-h",
            &self.address.ip().to_string(),
            "-p",
            &self.address.port().to_string(),
        ]);
        server.args(["-k", "", "-c", "hba_file=hosts", "-l"]);
        server.args(["-c", "ssl_cert_file=../cert", "-c", "ssl_key_file=../key"]);
        self.server = Some(Daemon::start(&mut server, self.address));
        let check = || {
            Command::new("pg_isready")
                .args(["--quiet", "--dbname", &self.uri()])
                .status()
        };
        until("PostgreSQL has recovered", check, |it| {
            it.as_ref().unwrap().success()
        })
        .unwrap();
    }

    /// Every one of its processes, as a lost machine would.
    pub fn kill(&mut self) {
        let Some(server) = self.server.take() else {
            return;
        };
        let id = server.id().to_string();
        run(&["kill", "-STOP", &id]);
        let _ = Command::new("pkill")
            .args(["-KILL", "--parent", &id])
            .stderr(Stdio::null())
            .status();
        drop(server);
        // The next server would wait for whoever reaps the others.
        let _ = fs::remove_file(self.folder.path().join("data/postmaster.pid"));
    }

    pub fn uri(&self) -> String {
        format!("postgresql://postgres:{PASSWORD}@{}/postgres", self.address)
    }

    /// Puts the Secret that the durable role takes in Fissile's namespace.
    pub fn publish(&self, name: &str) {
        let uri = format!("{}?sslmode=require", self.uri());
        let secret = secret(name, json!({"uri": uri, "ca.crt": self.pki.ca}));
        try_kubectl(SYSTEM, &["apply", "--filename=-"], &secret.to_string()).unwrap();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}
