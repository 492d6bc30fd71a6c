//! The paths of routes: literal or templated, exact or prefix. They are matched against a
//! [`RequestPath`].

mod overlap;
mod pattern;
mod request;

pub use self::{
    overlap::Overlap,
    pattern::{PathPattern, PatternError, Template, shape},
    request::RequestPath,
};
