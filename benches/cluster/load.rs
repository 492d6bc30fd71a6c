//! Load from wrk, for a bounded time.

use std::{collections::BTreeMap, fs, net::SocketAddr, time::Duration};

use crate::harness::replicas::run;

pub struct Closed {
    pub calls: f64,
    pub per_second: f64,
    pub median_micros: f64,
}

/// Each connection makes one call after another. All must succeed.
pub fn wrk(address: SocketAddr, function: &str, connections: usize, seconds: u32) -> Closed {
    wrk_with(&[], address, function, connections, seconds)
}

pub fn wrk_with(
    headers: &[String],
    address: SocketAddr,
    function: &str,
    connections: usize,
    seconds: u32,
) -> Closed {
    let url = format!("http://{address}/{function}");
    let size = format!("-c{connections}");
    let time = format!("-d{seconds}");
    let mut command = vec![
        "wrk",
        "-t1",
        &size,
        &time,
        "--timeout=30",
        "--latency",
        &url,
    ];
    command.extend(headers.iter().flat_map(|it| ["--header", it]));
    let output = run(&command);
    assert!(
        !output.contains("Non-2xx") && !output.contains("Socket errors"),
        "calls failed: {output}"
    );
    let words: Vec<_> = output.split_whitespace().collect();
    let position = |word| words.iter().position(|it| *it == word).unwrap();
    let median = words[position("50%") + 1];
    let (number, unit) = median.split_at(median.find(char::is_alphabetic).unwrap());
    let scale = [("us", 1.0), ("ms", 1e3), ("s", 1e6)]
        .into_iter()
        .find(|(name, _)| *name == unit)
        .unwrap()
        .1;
    Closed {
        calls: words[position("requests") - 1].parse().unwrap(),
        per_second: words[position("Requests/sec:") + 1].parse().unwrap(),
        median_micros: number.parse::<f64>().unwrap() * scale,
    }
}

const PACING: &str = r#"
counts = {}
function setup(thread) worker = thread end
function init(arguments) pause = tonumber(arguments[1]) end
function delay() return math.random(0, 2 * pause) end
function response(status) counts[status] = (counts[status] or 0) + 1 end
function done(summary)
  local errors = summary.errors
  print("count", 0, errors.connect + errors.read + errors.write + errors.timeout)
  for status, count in pairs(worker:get("counts")) do print("count", status, count) end
end
"#;

/// Each connection pauses before each call, for a random time with this mean. Returns the calls by
/// status, and under 0 those that got none, or took over 10 s.
pub fn paced(
    address: SocketAddr,
    function: &str,
    connections: usize,
    pause: Duration,
    seconds: u32,
) -> BTreeMap<u16, f64> {
    let script = tempfile::NamedTempFile::new().unwrap();
    fs::write(&script, PACING).unwrap();
    let url = format!("http://{address}/{function}");
    let size = format!("-c{connections}");
    let time = format!("-d{seconds}");
    let script = format!("--script={}", script.path().display());
    let pause = pause.as_millis().to_string();
    let output = run(&[
        "prlimit",
        "--nofile=4096",
        "wrk",
        "-t1",
        &size,
        &time,
        "--timeout=10",
        &script,
        &url,
        "--",
        &pause,
    ]);
    let rows = output
        .lines()
        .filter_map(|line| line.strip_prefix("count\t")?.split_once('\t'));
    rows.map(|(status, count)| (status.parse().unwrap(), count.parse().unwrap()))
        .collect()
}
