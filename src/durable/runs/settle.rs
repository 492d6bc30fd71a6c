//! Records how a run's step or timer has ended, with all that follows from it.

use super::{
    driver::Driver,
    machine::{
        FUNCTION_ERROR, Fault, Input, MAX_DOCUMENT_BYTES, PERMANENT, TIMEOUT, document_of,
        too_large,
    },
    rows::{MAIN, Run, Thread},
};
use crate::{
    api::workflow_run::Phase,
    delivery::{Heard, Miss},
    durable::{
        calls::verdict::is_final,
        queue::{Claim, Work},
        sql::Row,
        transaction::Transaction,
    },
    support::exact_json,
};

const MAX_ERROR_TYPE_BYTES: usize = 256;

pub fn input_of_answer(Heard { answer, is_cut }: &Heard) -> Input {
    if *is_cut {
        return Input::Fault(Fault::new(
            FUNCTION_ERROR,
            format!("the answer is over {MAX_DOCUMENT_BYTES} bytes"),
        ));
    }
    let Some(document) = document_of(&answer.body) else {
        return Input::Fault(too_large());
    };
    if answer.status.is_success() {
        return Input::Result(document);
    }
    let own = exact_json::string(&document["errorType"])
        .filter(|it| (1..=MAX_ERROR_TYPE_BYTES).contains(&it.len()));
    Input::Fault(match own {
        Some(own) => Fault {
            error_type: own.to_owned(),
            cause: document["cause"].clone(),
        },
        None if is_final(answer.status) => Fault {
            error_type: PERMANENT.into(),
            cause: document,
        },
        None => Fault {
            error_type: FUNCTION_ERROR.into(),
            cause: document,
        },
    })
}

/// `is_own_limit` says that the Task's timeout is no longer than its function's.
pub fn input_of_miss(miss: Miss, is_own_limit: bool) -> Input {
    let is_timeout = is_own_limit && matches!(miss, Miss::Late(_));
    Input::Fault(Fault::new(
        if is_timeout { TIMEOUT } else { FUNCTION_ERROR },
        miss.into_message(),
    ))
}

/// `answer` is a step's. Nothing happens unless the run still waits for this entry.
pub fn settle(tx: &mut Transaction, claim: &Claim, answer: Option<Input>) -> anyhow::Result<()> {
    // The timeout of a resumed run has the same id as the one before.
    let delete = "DELETE FROM calls WHERE id = ?1 AND deadline = ?2 RETURNING id";
    if tx
        .sql
        .one(delete, &[&claim.id, &claim.deadline], Row::text)?
        .is_none()
    {
        return Ok(());
    }
    let Some(run) = Run::load(tx.sql, &claim.run)?.filter(|it| it.phase == Phase::Running) else {
        return Ok(());
    };
    let spec = run.spec(tx.sql)?;
    let mut driver = Driver::new(tx, run, &spec);
    match (&claim.work, answer) {
        (Some(Work::Timeout), _) => {
            let fault = Fault::new(TIMEOUT, "the run has passed its workflow's timeout");
            driver.end(Phase::TimedOut, Some(&fault), None)?;
        }
        (Some(Work::Step { branch, .. }), Some(answer)) => {
            driver.inputs.push_back((*branch, answer))
        }
        (Some(Work::Start { branch }), _) => driver.inputs.push_back((*branch, Input::Enter)),
        (Some(Work::Timer { branch }), _) => {
            let input = input_of_timer(&mut driver, *branch)?;
            driver.inputs.push_back((*branch, input));
        }
        _ => driver.end(
            Phase::Failed,
            Some(&Fault::new(PERMANENT, "its step cannot be read")),
            None,
        )?,
    }
    driver.finish().map(drop)
}

fn input_of_timer(driver: &mut Driver, branch: i64) -> anyhow::Result<Input> {
    if branch == MAIN && driver.run.progress.fan.is_some() {
        return driver.join();
    }
    Ok(match Thread::load(driver.tx.sql, &driver.run.id, branch)? {
        Some(Thread { signal, .. }) if !signal.is_empty() => Input::Fault(Fault::new(
            TIMEOUT,
            format!("no signal {signal:?} came in time"),
        )),
        _ => Input::Result(serde_json::Value::Null),
    })
}
