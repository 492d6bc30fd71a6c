//! What to do when more calls come than there are slots: how many may share a pod, and how many new
//! pods to ask for. All of it is pure. A time is a [`Duration`](std::time::Duration) since any fixed
//! moment.

pub mod cost;
#[cfg(test)]
mod model;
pub mod pace;
#[cfg(test)]
mod tests;
pub mod window;
