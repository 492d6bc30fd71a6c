//! The HTTP methods that a route may list.

pub const METHODS: [&str; 9] = [
    "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "CONNECT", "OPTIONS", "TRACE",
];

/// Whether a route with these methods takes a call. One that takes GET takes HEAD too.
pub fn takes(methods: &[impl AsRef<str>], method: &str) -> bool {
    methods
        .iter()
        .map(AsRef::as_ref)
        .any(|listed| listed == method || (listed == "GET" && method == "HEAD"))
}
