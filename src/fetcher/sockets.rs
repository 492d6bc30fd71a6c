//! The pod's TCP sockets, which its containers share, read from `/proc/net`.

const ESTABLISHED: &str = "01";
const LISTEN: &str = "0A";

/// The inodes of the sockets that listen on `port`. Empty where the kernel does not say.
pub fn listeners(port: u16) -> Vec<u64> {
    let mut inodes: Vec<u64> = parse(&tables(), port, LISTEN)
        .map(|(_, inode)| inode)
        .collect();
    inodes.sort_unstable();
    inodes
}

/// The remote port of each open connection to `port`.
pub fn peer_ports(port: u16) -> Vec<u16> {
    parse(&tables(), port, ESTABLISHED)
        .map(|(peer, _)| peer)
        .collect()
}

fn tables() -> String {
    ["/proc/net/tcp", "/proc/net/tcp6"]
        .map(|path| std::fs::read_to_string(path).unwrap_or_default())
        .concat()
}

/// The remote port and inode of each socket on this local port in this state.
fn parse(table: &str, port: u16, state: &str) -> impl Iterator<Item = (u16, u64)> {
    table.lines().filter_map(move |line| {
        let columns: Vec<_> = line.split_whitespace().collect();
        let [_, local, remote, found, _, _, _, _, _, inode, ..] = columns[..] else {
            return None;
        };
        if found != state || port_of(local)? != port {
            return None;
        }
        Some((port_of(remote)?, inode.parse().ok()?))
    })
}

fn port_of(address: &str) -> Option<u16> {
    u16::from_str_radix(address.rsplit(':').next()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_new_listener_on_the_same_port_is_told_apart_and_peers_are_seen() {
        let first = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = first.local_addr().unwrap();
        let before = listeners(address.port());
        assert_eq!(before.len(), 1);
        drop(first);
        let _second = TcpListener::bind(address).unwrap();
        assert_ne!(listeners(address.port()), before);
        let client = TcpStream::connect(address).unwrap();
        assert_eq!(
            peer_ports(address.port()),
            [client.local_addr().unwrap().port()]
        );
    }
}
