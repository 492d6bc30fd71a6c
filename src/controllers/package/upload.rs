//! A Package's archives on their way to the store.

use std::time::Duration;

use super::{effect::Effect, view::View};
use crate::{
    api::{
        Package,
        archive::{ArchiveId, Payload},
        package::{UPLOAD, Upload},
    },
    engine::{Step, Verdict},
    protocol::store::Right,
    queries::{Presence, package_supply::not_uploaded},
    support::kubernetes::{Key, annotation},
};

/// How often the store is asked again for an archive that it lacks. A change to the Package asks at
/// once.
const PROBE_PERIOD: Duration = Duration::from_secs(10);

/// The archive that a client has said it wants to upload.
pub fn announced(package: &Package) -> Option<ArchiveId> {
    let namespace = Key::of(&package.metadata).namespace;
    ArchiveId::new(annotation(&package.metadata, UPLOAD), &namespace)
}

/// The right to upload it.
pub fn grant(package: &Package, view: &View) -> Option<Upload> {
    let id = announced(package)?;
    Some(Upload {
        store_namespace: view.settings.namespace.clone(),
        grant: Right::Write(&id).grant(&view.settings.store_key),
        obstacle: view.store.problem().unwrap_or_default().message,
        sha256: id.sha256,
    })
}

/// Whether the bytes are where the Package says. `None` until the store has been asked.
pub fn arrival(step: &mut Step<Effect>, payload: &Payload, view: &View) -> Option<Verdict> {
    let Payload::Stored(id) = payload else {
        return Some(Verdict::Good);
    };
    let presence = view.archives.get(id);
    if presence != Some(Presence::Present) {
        step.effect(Effect::Probe(id.clone()));
        step.again_in(PROBE_PERIOD);
    }
    Some(match presence? {
        Presence::Missing => Verdict::Pending(not_uploaded()),
        Presence::Present | Presence::Unknown => Verdict::Good,
    })
}
