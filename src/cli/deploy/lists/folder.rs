//! A folder's files as they would be uploaded: without logins, and without what is left out.

use crate::support::{pack::Listing, text};

pub struct Folder<'a>(pub &'a Listing);

impl Folder<'_> {
    /// A folder's name ends in a slash.
    pub fn has(&self, name: &str) -> bool {
        self.0.paths.contains_key(name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.paths.keys().map(String::as_str)
    }

    /// With Unix line ends, so that a checkout on Windows gives the same layer.
    pub fn read(&self, name: &str) -> Result<String, String> {
        let bytes = match (self.0.rewritten.get(name), self.0.paths.get(name)) {
            (Some(rewritten), _) => rewritten.clone(),
            (None, Some(path)) => {
                std::fs::read(path).map_err(|error| format!("{name} cannot be read: {error}"))?
            }
            (None, None) => return Err(format!("{name} is not among its files")),
        };
        let text = text::decode(&bytes).ok_or_else(|| format!("{name} is not text"))?;
        Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
    }
}
