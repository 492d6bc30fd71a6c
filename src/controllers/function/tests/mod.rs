mod case;
mod hashing;
mod hybrid;
mod layers;
mod revocation;
mod ticks;
mod unreadable;
