mod case;
mod hashing;
mod hybrid;
mod revocation;
mod unreadable;
