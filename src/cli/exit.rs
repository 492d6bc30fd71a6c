//! What went wrong, as an exit code and a message with its remedy.

use kube::core::Status;

pub const HELP: &str = "Exit codes: 1 the function, build or call failed; \
    2 bad arguments or files; 3 the cluster cannot be reached or denies it; 4 timed out.";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    Failed = 1,
    BadInput = 2,
    Cluster = 3,
    TimedOut = 4,
}

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Coded {
    code: Code,
    message: String,
}

impl Code {
    pub fn because(self, cause: impl std::fmt::Display) -> anyhow::Error {
        let message = format!("{cause:#}");
        Coded {
            code: self,
            message,
        }
        .into()
    }
}

pub fn bad_input(cause: impl std::fmt::Display) -> anyhow::Error {
    Code::BadInput.because(cause)
}

/// The HTTP status with which the API server has refused something, if that is the error.
pub fn refusal(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref()? {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// The exit code for an error, and what to tell the user.
pub fn explain(error: &anyhow::Error) -> (Code, String) {
    let Some(kube_error) = error.downcast_ref::<kube::Error>() else {
        let code = error
            .downcast_ref::<Coded>()
            .map_or(Code::Failed, |coded| coded.code);
        return (code, format!("{error:#}"));
    };
    let (code, cause) = match kube_error {
        kube::Error::Api(status) => explain_refusal(status),
        _ => {
            let root = error.root_cause();
            let cause = format!("the cluster cannot be reached ({root}); check --context");
            (Code::Cluster, cause)
        }
    };
    let outer = error.chain().take_while(|cause| !cause.is::<kube::Error>());
    let context: String = outer.map(|cause| format!("{cause}: ")).collect();
    (code, context + &cause)
}

fn explain_refusal(status: &Status) -> (Code, String) {
    let message = &status.message;
    match status.code {
        400 | 413 | 422 => (Code::BadInput, message.clone()),
        401 => (
            Code::Cluster,
            "the cluster does not accept your credentials; log in again".into(),
        ),
        404 if is_missing_object(status) => (
            Code::BadInput,
            format!("{message}; check the name and --namespace"),
        ),
        404 => (
            Code::Cluster,
            "this cluster has no Fissile; install it, or choose another --context".into(),
        ),
        _ => (Code::Cluster, message.clone()),
    }
}

/// A 404 that names no object means that the cluster does not know the kind.
pub fn is_missing_object(status: &Status) -> bool {
    status.code == 404
        && status
            .details
            .as_ref()
            .is_some_and(|details| !details.name.is_empty())
}
