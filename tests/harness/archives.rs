//! The content of Packages, and a server for those given by URL.

use std::{
    io::{self, BufRead, BufReader, Cursor, Write},
    net::{IpAddr, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};
use zip::{ZipWriter, write::SimpleFileOptions};

use super::{NODE, seconds};

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    BASE64_STANDARD.encode(bytes)
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(digest(&SHA256, bytes.as_ref()))
}

/// Its entries are readable by their owner alone, as after `umask 077`.
pub fn zip(files: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in files {
        archive
            .start_file(*name, SimpleFileOptions::default().unix_permissions(0o600))
            .unwrap();
        archive.write_all(content.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// A Package's `deployment` that holds these bytes.
pub fn literal(bytes: impl AsRef<[u8]>) -> Value {
    json!({"literal": base64(bytes)})
}

pub fn tar_gz(files: &[(&str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(
        Vec::new(),
        Default::default(),
    ));
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o600);
        tar.append_data(&mut header, name, content.as_bytes())
            .unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

/// Paths and their content.
pub type Files = Vec<(String, Vec<u8>)>;

/// Serves files with any query, and 404 elsewhere, until the process ends. It also answers for any
/// host as a proxy.
pub struct FileServer {
    pub address: SocketAddr,
    checksum: String,
    targets: Arc<Mutex<Vec<String>>>,
}

impl FileServer {
    /// Serves `/file`, where pods can reach it.
    pub fn new(content: impl Into<Vec<u8>>) -> Self {
        Self::at(*NODE, content.into())
    }

    pub fn at(ip: IpAddr, content: Vec<u8>) -> Self {
        Self {
            checksum: sha256(&content),
            ..Self::start(ip, None, |_| vec![("/file".into(), content)])
        }
    }

    /// Wants this Authorization header. The files may need to know its address.
    pub fn site(authorization: String, files: impl FnOnce(SocketAddr) -> Files) -> Self {
        Self::start(*NODE, Some(authorization), files)
    }

    /// As [`Self::site`], for anyone.
    pub fn public(files: impl FnOnce(SocketAddr) -> Files) -> Self {
        Self::start(*NODE, None, files)
    }

    fn start(
        ip: IpAddr,
        authorization: Option<String>,
        files: impl FnOnce(SocketAddr) -> Files,
    ) -> Self {
        let listener = TcpListener::bind((ip, 0)).unwrap();
        let targets = Arc::default();
        let server = Self {
            address: listener.local_addr().unwrap(),
            checksum: String::new(),
            targets: Arc::clone(&targets),
        };
        let files = files(server.address);
        thread::spawn(move || {
            for socket in listener.incoming() {
                if let Err(error) = socket
                    .and_then(|socket| answer(&socket, &files, authorization.as_deref(), &targets))
                {
                    eprintln!("a download failed: {error}");
                }
            }
        });
        server
    }

    pub fn url(&self) -> String {
        format!("http://{}/file", self.address)
    }

    /// A Package's `deployment` with the file's URL and checksum.
    pub fn archive(&self) -> Value {
        json!({"url": self.url(), "checksum": {"type": "sha256", "sum": self.checksum}})
    }

    pub fn requests(&self) -> usize {
        self.targets().len()
    }

    /// The path and query of each request so far.
    pub fn targets(&self) -> Vec<String> {
        self.targets.lock().unwrap().clone()
    }
}

fn answer(
    mut socket: &TcpStream,
    files: &Files,
    authorization: Option<&str>,
    targets: &Mutex<Vec<String>>,
) -> io::Result<()> {
    socket.set_read_timeout(Some(seconds(10)))?;
    let head: Vec<_> = BufReader::new(socket)
        .lines()
        .map_while(Result::ok)
        .take_while(|line| !line.is_empty())
        .collect();
    let target = head
        .first()
        .and_then(|line| line.strip_prefix("GET ")?.split(' ').next())
        .unwrap_or_default();
    targets.lock().unwrap().push(target.to_owned());
    let path = target
        .parse::<ureq::http::Uri>()
        .map(|uri| uri.path().to_owned())
        .unwrap_or_default();
    let (status, body) = match files.iter().find(|(known, _)| *known == path) {
        _ if authorization.is_some_and(|value| !head.iter().any(|line| line.ends_with(value))) => {
            ("401 Unauthorized", &[][..])
        }
        Some((_, content)) => ("200 OK", &content[..]),
        None => ("404 Not Found", &[][..]),
    };
    let head = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/html\r\nContent-Length: {}\r\n\
         Connection: close\r\n\r\n",
        body.len()
    );
    socket.write_all(&[head.as_bytes(), body].concat())
}
