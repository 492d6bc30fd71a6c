//! What a failing test prints: the state of its namespace and of the roles, and then its cause.

use std::{any::Any, cell::RefCell, panic, sync::Once};

use super::*;

thread_local! {
    static CAUSE: RefCell<String> = RefCell::default();
}

/// The state runs to hundreds of lines, and a CI system may keep only the end of a log.
pub fn remember_causes() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |failure| {
            CAUSE.set(failure.to_string());
            report(failure);
        }));
    });
}

/// Fails this thread with a failure that was caught, perhaps on another thread.
pub fn pass_on(failure: Box<dyn Any + Send>) -> ! {
    let formatted = failure.downcast_ref::<String>().map(String::as_str);
    let message = formatted.or(failure.downcast_ref::<&str>().copied());
    if CAUSE.with_borrow(String::is_empty) {
        CAUSE.set(message.unwrap_or_default().to_owned());
    }
    panic::resume_unwind(failure)
}

pub fn print(namespace: &str) {
    let show = |namespace: &str, command: &str| {
        let output = try_kubectl(namespace, &command.split(' ').collect::<Vec<_>>(), "");
        eprintln!(
            "--- kubectl -n {namespace} {command}\n{}",
            output.unwrap_or_else(|complaint| complaint)
        );
    };
    show(
        namespace,
        "get fissile,deployments,services,hpa,replicasets,jobs,pods --output=wide",
    );
    show(
        namespace,
        concat!(
            "get fissile --output=jsonpath=",
            r#"{range.items[*]}{.kind}/{.metadata.name}{"\t"}{.status}{"\n"}{end}"#
        ),
    );
    show(namespace, "events");
    show(
        namespace,
        "logs --selector=environmentName --all-containers --prefix --ignore-errors --tail=10",
    );
    show(SYSTEM, "get pods");
    show(
        SYSTEM,
        "logs --selector=fissile.io/role --prefix --ignore-errors --tail=60",
    );
    CAUSE.with_borrow(|cause| eprintln!("--- the failure, again\n{cause}"));
}
