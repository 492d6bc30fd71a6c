//! Counts a proxy's own instructions for a call, with Valgrind: virtual machines seldom have the
//! processor's counters. What the kernel does is left out.

use std::{fs, net::SocketAddr, process::Command};

use crate::{
    harness::{replicas::run, *},
    load::wrk,
};

/// `command` must serve the function `warm` at `address`.
pub fn for_a_call(command: &[&str], address: SocketAddr) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let mut valgrind = Command::new("valgrind");
    valgrind
        .args(["--tool=callgrind", "--callgrind-out-file=counts"])
        .args(command)
        .current_dir(folder.path());
    let proxy = Daemon::start(&mut valgrind, address);
    let pid = format!("--pid={}", proxy.id());
    wrk(address, "warm", 1, 1);
    run(&["vgdb", &pid, "zero"]);
    let calls = wrk(address, "warm", 1, 2).calls;
    assert!(
        calls > 0.0,
        "{} answered no call under Valgrind",
        command[0]
    );
    run(&["vgdb", &pid, "dump"]);
    let counts = fs::read_to_string(folder.path().join("counts.1")).unwrap();
    let total = counts.lines().find_map(|it| it.strip_prefix("totals: "));
    total.unwrap().parse::<f64>().unwrap() / calls
}
