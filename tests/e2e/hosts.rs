//! Which namespace answers a host and path.
