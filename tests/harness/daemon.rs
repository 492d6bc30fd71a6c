//! Programs that run beside a test.

use std::{
    io::{BufRead, BufReader},
    net::{SocketAddr, TcpStream},
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU16, Ordering},
};

use super::{NODE, SYSTEM, until};

/// A server that is killed when this is dropped.
pub struct Daemon(Child);

impl Daemon {
    /// Returns once it accepts connections.
    pub fn start(command: &mut Command, address: SocketAddr) -> Self {
        let quiet = command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let daemon = Self(
            quiet
                .spawn()
                .unwrap_or_else(|error| panic!("{quiet:?}: {error}")),
        );
        until(
            &format!("{command:?} listens"),
            || TcpStream::connect(address),
            Result::is_ok,
        )
        .unwrap();
        daemon
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }
}

/// An address on the node for a server that must be told its port. The kernel hands out only higher
/// ports itself.
pub fn unused_address() -> SocketAddr {
    static NEXT: AtomicU16 = AtomicU16::new(20_000);
    SocketAddr::new(*NODE, NEXT.fetch_add(1, Ordering::Relaxed))
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// A command that ends when this is dropped, or this process is killed: a shell waits on a pipe for
/// that.
pub struct Background(Child);

impl Background {
    /// Returns once the command has printed a line with an address on loopback, and gives that
    /// port.
    pub fn listening(command: &[&str]) -> (Self, u16) {
        let mut shell = Command::new("sh");
        shell
            .args(["-c", r#""$@" & exec >&-; read -r _; kill $!"#, "sh"])
            .args(command);
        let mut child = shell
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stdout.take().unwrap())
            .lines()
            .map_while(Result::ok);
        let port = lines.find_map(|line| {
            line.split_once("127.0.0.1:")?
                .1
                .split(' ')
                .next()?
                .parse()
                .ok()
        });
        std::thread::spawn(move || lines.count());
        (
            Self(child),
            port.unwrap_or_else(|| {
                panic!("{command:?} did not listen; run this under `hack/cluster exec`")
            }),
        )
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.0.wait();
    }
}

/// A port-forward to an object in Fissile's namespace, such as `pod/NAME`.
pub fn forward(object: &str, port: u16) -> (Background, SocketAddr) {
    let port = format!(":{port}");
    let (tunnel, local) = Background::listening(&[
        "kubectl",
        "port-forward",
        "--namespace",
        SYSTEM,
        object,
        &port,
    ]);
    (tunnel, ([127, 0, 0, 1], local).into())
}
