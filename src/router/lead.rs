//! Follows the name that a route has drawn to the record that takes the call.

use std::sync::Arc;

use http::{HeaderMap, Uri};
use ring::digest::{SHA256, digest};

use super::{
    backend::Backend,
    directory::Directory,
    names::Binding,
    split::{Share, Split},
};
use crate::api::{function_extras::Sticky, target::SEPARATOR};

/// What of a call decides among several shares.
#[derive(Clone, Copy)]
pub struct Choice<'a> {
    pub uri: &'a Uri,
    pub headers: &'a HeaderMap,
    /// The record that a router has drawn before passing the call on.
    pub drawn: Option<&'a str>,
}

#[derive(Default)]
pub struct Lead {
    pub backend: Option<Arc<Backend>>,
    /// The alias or release that was followed, and the index of its share.
    pub through: Option<(Arc<Binding>, usize)>,
}

impl Choice<'_> {
    /// One of a route's shares.
    pub fn share<'s>(&self, split: &'s Split, directory: &Directory) -> Option<&'s Share> {
        let leads_there = |share: &Share| match directory.names.read().binding(&share.target) {
            Some(binding) => binding.split.shares().iter().any(|it| self.is_drawn(it)),
            None => self.is_drawn(share),
        };
        let index = split.draw(
            |share| self.drawn.is_some() && leads_there(share),
            || fastrand::u64(..),
        )?;
        split.shares().get(index)
    }

    fn is_drawn(&self, share: &Share) -> bool {
        self.drawn == Some(&share.target.name)
    }

    pub fn follow(&self, share: &Share, directory: &Directory) -> Lead {
        let binding = directory.names.read().binding(&share.target).cloned();
        let Some(binding) = binding else {
            // An alias or a version that is not known must not get the newest code.
            let is_own = share.target == share.function || share.target.name.ends_with(SEPARATOR);
            return Lead {
                backend: directory.by_name(&share.function).filter(|_| is_own),
                through: None,
            };
        };
        let luck = || {
            let sticky = binding.sticky.as_ref().and_then(|it| self.luck_of_key(it));
            sticky.unwrap_or_else(|| fastrand::u64(..))
        };
        let Some(index) = binding.split.draw(|it| self.is_drawn(it), luck) else {
            return Lead::default();
        };
        let record = binding.split.shares().get(index);
        Lead {
            backend: record.and_then(|record| directory.by_name(&record.target)),
            through: Some((binding, index)),
        }
    }

    /// The same on every router, and after every restart. `None` if the call has no key.
    fn luck_of_key(&self, sticky: &Sticky) -> Option<u64> {
        let key = if sticky.source == "queryparam" {
            let mut pairs = url::form_urlencoded::parse(self.uri.query()?.as_bytes());
            let (_, value) = pairs.find(|(name, _)| *name == sticky.name)?;
            value.as_bytes().to_vec()
        } else {
            self.headers.get(&sticky.name)?.as_bytes().to_vec()
        };
        let hash = digest(&SHA256, &key);
        let first = hash.as_ref().first_chunk().filter(|_| !key.is_empty())?;
        Some(u64::from_be_bytes(*first))
    }
}

impl Lead {
    /// Tells a canary of the alias or release how the call has ended.
    pub fn count(&self, failed: bool) {
        if let Some((binding, index)) = &self.through
            && let Some(share) = binding.split.shares().get(*index)
        {
            binding.split.count(share, failed);
        }
    }
}
