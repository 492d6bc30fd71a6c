//! Whether an Environment can supply a pod, in the words of its functions' status.

use crate::{
    api::{
        Environment,
        common::{Problem, condition},
        environment::{EnvironmentPhase, SUPPLYING},
        reason::Reason,
    },
    engine::Verdict,
    support::kubernetes::Key,
};

pub fn of(environment: &Environment) -> Verdict {
    let Some(status) = &environment.status else {
        return Verdict::Pending(filling(environment));
    };
    match condition(&status.conditions, SUPPLYING) {
        Some(supplying) if supplying.status == "True" => Verdict::Good,
        Some(stuck) if Reason::of(stuck) != Reason::Filling => {
            let reason = match status.phase {
                Some(EnvironmentPhase::Invalid) => Reason::EnvironmentInvalid,
                _ => Reason::of(stuck),
            };
            let name = Key::of(&environment.metadata).name;
            Verdict::Bad(Problem::new(
                reason,
                format!("Environment {name:?}: {}", stuck.message),
            ))
        }
        _ => Verdict::Pending(filling(environment)),
    }
}

pub fn filling(environment: &Environment) -> Problem {
    let name = Key::of(&environment.metadata).name;
    Problem::new(
        Reason::EnvironmentFilling,
        format!("waiting for Environment {name:?} to have a pod"),
    )
}
