//! What went wrong, as an exit code and a message with its remedy.

pub const HELP: &str = "Exit codes: 1 the function, build or call failed; 2 bad arguments or files; \
    3 the cluster cannot be reached or denies it; 4 timed out.";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Code {
    Failed = 1,
    BadInput = 2,
    Cluster = 3,
    TimedOut = 4,
}

#[derive(Debug, thiserror::Error)]
#[error("{1}")]
struct Coded(Code, String);

impl Code {
    pub fn because(self, cause: impl std::fmt::Display) -> anyhow::Error {
        Coded(self, format!("{cause:#}")).into()
    }
}

pub fn bad_input(cause: impl std::fmt::Display) -> anyhow::Error {
    Code::BadInput.because(cause)
}

pub fn explain(error: &anyhow::Error) -> (u8, String) {
    let outer = error.chain().take_while(|cause| !cause.is::<kube::Error>());
    let doing: String = outer.map(|cause| format!("{cause}: ")).collect();
    let (code, message) = match error.downcast_ref() {
        None => (
            error
                .downcast_ref()
                .map_or(Code::Failed, |Coded(code, _)| *code),
            format!("{error:#}"),
        ),
        Some(kube::Error::Api(status)) => match status.code {
            400 | 413 | 422 => (Code::BadInput, format!("{doing}{}", status.message)),
            401 => (
                Code::Cluster,
                format!("{doing}the cluster does not accept your credentials; log in again"),
            ),
            404 if status
                .details
                .as_ref()
                .is_none_or(|details| details.name.is_empty()) =>
            {
                (
                    Code::Cluster,
                    format!(
                        "{doing}this cluster has no Fissile; install it, or choose another --context"
                    ),
                )
            }
            404 => (
                Code::BadInput,
                format!("{doing}{}; check the name and --namespace", status.message),
            ),
            _ => (Code::Cluster, format!("{doing}{}", status.message)),
        },
        Some(_) => (
            Code::Cluster,
            format!(
                "{doing}the cluster cannot be reached ({}); check --context",
                error.root_cause()
            ),
        ),
    };
    (code as u8, message)
}
