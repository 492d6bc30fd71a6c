//! What a caller names: a function, or one of its aliases or versions, as `FUNCTION:QUALIFIER`; or
//! a workflow, as `NAME@workflow`.

/// No object's name has it.
pub const SEPARATOR: char = ':';
/// Ends the name of a version's record, which would else be that of a Function such as `api-v2`.
const RECORD_SUFFIX: &str = ".version";

const WORKFLOW_SUFFIX: &str = "@workflow";

pub fn qualified(function: &str, qualifier: &str) -> String {
    format!("{function}{SEPARATOR}{qualifier}")
}

/// The function, and the alias or version if there is one.
pub fn parts(target: &str) -> (&str, Option<&str>) {
    match target.split_once(SEPARATOR) {
        Some((function, qualifier)) => (function, Some(qualifier)),
        None => (target, None),
    }
}

pub fn function_of(target: &str) -> &str {
    parts(target).0
}

/// The name of a version's FunctionServiceRecord.
pub fn record_name(version: &str) -> String {
    format!("{version}{RECORD_SUFFIX}")
}

/// The version that would have a record of this name.
pub fn version_of_record(record: &str) -> Option<&str> {
    record.strip_suffix(RECORD_SUFFIX)
}

/// Leads to the function's own spec, whatever a release says. Only routers use it.
pub fn own_spec(function: &str) -> String {
    qualified(function, "")
}

pub fn of_workflow(name: &str) -> String {
    format!("{name}{WORKFLOW_SUFFIX}")
}

/// The Workflow that it names, if it names one.
pub fn workflow_of(target: &str) -> Option<&str> {
    target.strip_suffix(WORKFLOW_SUFFIX)
}
