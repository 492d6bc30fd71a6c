//! The interpreter: a pure fold of what happens to one thread of a run. A thread is the run's own
//! states, or one branch of a Parallel or a Map.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::{Value, json};

use crate::{
    api::{
        invocation::{Retry, optional_duration},
        workflow::{
            path,
            state::{State, Type},
        },
    },
    support::exact_json,
};

pub const ALL: &str = "Fission.All";
pub const FUNCTION_ERROR: &str = "Fission.FunctionError";
pub const TIMEOUT: &str = "Fission.Timeout";
pub const PERMANENT: &str = "Fission.PermanentError";
pub const INVALID_PATH: &str = "Fission.InvalidPath";
pub const BRANCH_FAILED: &str = "Fission.BranchFailed";
pub const NO_CHOICE: &str = "Fission.NoChoiceMatched";
pub const FAILED: &str = "Fission.Failed";

pub const MAX_ITEMS: usize = 10_000;
pub const MAX_DOCUMENT_BYTES: usize = 4 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub error_type: String,
    pub cause: Value,
}

impl Fault {
    pub fn new(error_type: &str, cause: impl Into<String>) -> Self {
        Self {
            error_type: error_type.to_owned(),
            cause: exact_json::of_string(cause.into()),
        }
    }

    pub fn to_json(&self) -> Value {
        json!({"errorType": exact_json::of_string(self.error_type.clone()), "cause": self.cause})
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Place {
    pub state: String,
    /// How many states the thread has left. It names a step, through retries and resumes.
    pub visit: u64,
    /// Failed attempts of this visit.
    pub failures: u32,
}

#[derive(Clone, Debug)]
pub enum Input {
    /// Begin the present state, or begin it again.
    Enter,
    /// A Task's answer, a signal, the outputs of branches, or null at the end of a Wait.
    Result(Value),
    Fault(Fault),
}

#[derive(Debug, PartialEq)]
pub enum Action {
    Call {
        target: String,
        body: Value,
        delay: Duration,
        timeout: Duration,
    },
    Sleep(Duration),
    Await {
        signal: String,
        timeout: Option<Duration>,
    },
    /// One branch for each input, which is JSON.
    Fan(Vec<String>),
    End,
    Fail(Fault),
}

#[derive(Clone, Copy)]
pub struct Graph<'a> {
    pub states: &'a BTreeMap<String, State>,
    pub default_retry: Option<&'a Retry>,
}

pub struct Machine<'a> {
    pub graph: Graph<'a>,
    pub place: Place,
    pub document: Value,
}

impl<'a> Machine<'a> {
    /// After [`Action::Fail`] it stands at the state that failed, with that state's input. `luck` is
    /// from 0 to 1.
    pub fn apply(&mut self, input: Input, luck: f64) -> Action {
        let action = match input {
            Input::Enter => self.enter(),
            Input::Result(result) => self.succeed(result, luck),
            Input::Fault(fault) => self.fail(fault, luck),
        };
        action.unwrap_or_else(Action::Fail)
    }

    pub fn state(&self) -> Result<&'a State, Fault> {
        let found = self.graph.states.get(&self.place.state);
        found.ok_or_else(|| invalid(format!("there is no state {:?}", self.place.state)))
    }

    /// The target that is called next if all goes well, where that is known already.
    pub fn next_target(&self) -> Option<String> {
        self.graph.states.get(&self.state().ok()?.next)?.target()
    }

    fn go_to(&mut self, state: &str) {
        self.place = Place {
            state: state.to_owned(),
            visit: self.place.visit + 1,
            failures: 0,
        };
    }

    /// A graph that has been checked has no loop of Choices.
    fn enter(&mut self) -> Result<Action, Fault> {
        self.place.failures = 0;
        for _ in 0..self.graph.states.len() {
            let state = self.state()?;
            return Ok(match state.kind().map_err(invalid)? {
                Type::Choice => {
                    let chosen = state.choices.iter().find(|it| it.holds(&self.document));
                    match chosen.map_or(&*state.default, |it| &it.next) {
                        "" => {
                            return Err(Fault::new(
                                NO_CHOICE,
                                format!("no choice of {:?} holds", self.place.state),
                            ));
                        }
                        next => self.go_to(next),
                    }
                    continue;
                }
                Type::Task => self.call(state, Duration::ZERO)?,
                Type::Wait => Action::Sleep(span(&state.duration)?.unwrap_or_default()),
                Type::Signal => Action::Await {
                    signal: state.signal.clone(),
                    timeout: span(&state.timeout)?,
                },
                Type::Parallel => Action::Fan(vec![
                    exact_json::to_text(&self.input(state));
                    state.branches.len()
                ]),
                Type::Map => Action::Fan(items(state, &self.input(state))?),
                Type::Succeed => Action::End,
                Type::Fail => Action::Fail(Fault {
                    error_type: FAILED.into(),
                    cause: self.document.clone(),
                }),
            });
        }
        Err(invalid("its Choices form a loop".into()))
    }

    fn input(&self, state: &State) -> Value {
        path::select(&state.input_path, &self.document)
    }

    fn call(&self, state: &State, delay: Duration) -> Result<Action, Fault> {
        Ok(Action::Call {
            target: state.target().unwrap_or_default(),
            body: self.input(state),
            delay,
            timeout: state.task_timeout().map_err(invalid)?,
        })
    }

    fn succeed(&mut self, result: Value, luck: f64) -> Result<Action, Fault> {
        let state = self.state()?;
        if state.kind() != Ok(Type::Wait) {
            match self.written(&state.result_path, result) {
                Ok(document) if state.output_path.is_empty() => self.document = document,
                Ok(document) => self.document = path::select(&state.output_path, &document),
                Err(fault) => return self.fail(fault, luck),
            }
        }
        if state.end {
            return Ok(Action::End);
        }
        self.go_to(&state.next);
        self.enter()
    }

    /// Retries come before catches.
    fn fail(&mut self, fault: Fault, luck: f64) -> Result<Action, Fault> {
        let state = self.state()?;
        self.place.failures += 1;
        if state.function.is_some() && [FUNCTION_ERROR, TIMEOUT].contains(&&*fault.error_type) {
            let attempts = state.attempts(self.graph.default_retry).map_err(invalid)?;
            if let Some(delay) = attempts.after(self.place.failures, luck) {
                return self.call(state, delay);
            }
        }
        let Some(catch) = state
            .catch
            .iter()
            .find(|it| it.error_type == ALL || it.error_type == fault.error_type)
        else {
            return Err(fault);
        };
        self.document = self.written(&catch.result_path, fault.to_json())?;
        self.go_to(&catch.next);
        self.enter()
    }

    fn written(&self, place: &str, value: Value) -> Result<Value, Fault> {
        let document = path::write(place, self.document.clone(), value).ok_or_else(|| {
            Fault::new(
                INVALID_PATH,
                format!("resultPath {place} leads through something that is not an object"),
            )
        })?;
        if !fits(&exact_json::to_text(&document)) {
            return Err(too_large());
        }
        Ok(document)
    }
}

/// Whether this JSON may be a document.
pub fn fits(text: &str) -> bool {
    text.len() <= MAX_DOCUMENT_BYTES && exact_json::fits(text)
}

/// A body that is not JSON is a string, and an empty one is null. `None` if it is too large.
pub fn document_of(body: &[u8]) -> Option<Value> {
    let text = String::from_utf8_lossy(body);
    let json = text.trim_start_matches('\u{feff}');
    if serde_json::from_str::<IgnoredAny>(json).is_ok() && !fits(json) {
        return None;
    }
    Some(match exact_json::parse(json) {
        Ok(document) => document,
        Err(_) if text.is_empty() => Value::Null,
        Err(_) => exact_json::of_string(text.into_owned()),
    })
}

pub fn size_limits() -> String {
    use exact_json::{MAX_DEPTH, MAX_OBJECTS, MAX_VALUES};
    format!(
        "a document may have {MAX_DOCUMENT_BYTES} bytes, {MAX_DEPTH} levels, {MAX_OBJECTS} objects and {MAX_VALUES} values"
    )
}

pub fn too_large() -> Fault {
    invalid(size_limits())
}

fn invalid(cause: String) -> Fault {
    Fault::new(PERMANENT, cause)
}

fn span(text: &str) -> Result<Option<Duration>, Fault> {
    optional_duration("duration", text).map_err(invalid)
}

fn items(state: &State, input: &Value) -> Result<Vec<String>, Fault> {
    match path::find(&state.items_path, input) {
        Some(Value::Array(items)) if items.len() <= MAX_ITEMS => {
            Ok(items.iter().map(exact_json::to_text).collect())
        }
        Some(Value::Array(_)) => Err(invalid(format!(
            "itemsPath {} gives over {MAX_ITEMS} items",
            state.items_path
        ))),
        _ => Err(invalid(format!(
            "itemsPath {} gives no array; it must name the array itself, not its items",
            state.items_path
        ))),
    }
}
