//! Creates and edits a function, with its route and its timer.

mod form;
mod image;
mod plan;
#[cfg(test)]
mod tests;
mod write;

pub use self::{
    image::change_image,
    write::{deploy, open, preview},
};
