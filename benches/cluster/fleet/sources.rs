//! Gives the stand-ins' connections to the operator many source addresses. It reviews only two
//! tokens at a time for one address, and real pods each have their own.

use std::process::Command;

use fissile::OPERATOR_PORT;

use crate::harness::{NODE, replicas::run};

const CHAIN: &str = "FISSILE-STAND-INS";
/// Enough for all the reviews that the operator makes at once.
const ADDRESSES: usize = 64;

fn iptables(rule: &str) -> Vec<&str> {
    let program = ["iptables", "--wait", "--table=nat"].into_iter();
    program.chain(rule.split(' ')).collect()
}

fn entry() -> String {
    format!(
        "POSTROUTING -s {} -p tcp --dport {OPERATOR_PORT} -j {CHAIN}",
        *NODE
    )
}

/// They are at the end of the simulated pods' range, which leads to this node.
pub fn spread() {
    run(&iptables(&format!("--new {CHAIN}")));
    for left in (1..=ADDRESSES).rev() {
        let turn = format!("-m statistic --mode nth --every {left} --packet 0");
        let rule = format!("--append {CHAIN} {turn} -j SNAT --to-source 10.244.255.{left}");
        run(&iptables(&rule));
    }
    run(&iptables(&format!("--insert {}", entry())));
}

/// There may be nothing to undo.
pub fn undo() {
    for rule in [
        format!("--delete {}", entry()),
        format!("--flush {CHAIN}"),
        format!("--delete-chain {CHAIN}"),
    ] {
        let words = iptables(&rule);
        let _ = Command::new(words[0]).args(&words[1..]).output();
    }
}
