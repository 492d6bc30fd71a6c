//! Records how a try has ended. A call's end and its destination's call are one transaction.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::verdict::{Death, Tried, Verdict, judge};
use crate::{
    api::{invocation::Policy, target::function_of},
    delivery::answered,
    durable::{
        lanes::target_of,
        queue::{self, Claim, Entry, Work},
        sql::{NO_BYTES, Row},
        transaction::{Transaction, size_of_row},
    },
    protocol::durable::{Headers, new_id},
};

/// A chain of destinations has this many calls after the first, so that a loop ends.
const MAX_DEPTH: u32 = 3;
/// Of each payload that a destination is given.
const MAX_PAYLOAD_BYTES: usize = 64 << 10;

/// How the last try ended, as it is stored.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Outcome {
    pub reason: String,
    pub message: String,
    /// 0 with no answer.
    pub status: u16,
    pub content_type: String,
    pub truncated: bool,
}

impl Outcome {
    pub fn of(tried: &Tried) -> Self {
        match tried {
            Tried::Expired => Self::default(),
            Tried::Missed(miss) => Self {
                message: miss.clone().into_message(),
                ..Self::default()
            },
            Tried::Heard(heard) => {
                let content_type = heard
                    .answer
                    .headers
                    .get(CONTENT_TYPE)
                    .and_then(|it| it.to_str().ok());
                Self {
                    reason: String::new(),
                    message: answered(heard.answer.status),
                    status: heard.answer.status.as_u16(),
                    content_type: content_type.unwrap_or_default().to_owned(),
                    truncated: heard.is_cut,
                }
            }
        }
    }
}

/// `policy_of` gives that of a destination's target.
pub fn settle(
    tx: &mut Transaction,
    claim: &Claim,
    tried: &Tried,
    policy_of: &dyn Fn(&str) -> Policy,
) -> anyhow::Result<()> {
    let Some(Work::Call {
        policy,
        headers,
        depth,
        ..
    }) = &claim.work
    else {
        return bury(tx, &claim.id, Death::Unreadable);
    };
    let mut outcome = Outcome::of(tried);
    let death = match judge(claim, &policy.attempts, tried, tx.now, fastrand::f64()) {
        Verdict::Again {
            due,
            attempts,
            losses,
        } => {
            return queue::put_back(
                tx,
                claim,
                due,
                (attempts, losses),
                &serde_json::to_string(&outcome)?,
            );
        }
        Verdict::Succeeded => None,
        Verdict::Dead(death) => Some(death),
    };
    let (response, attempts) = match tried {
        Tried::Heard(heard) => (&heard.answer.body[..], claim.attempts + 1),
        Tried::Missed(_) => (&[][..], claim.attempts + 1),
        Tried::Expired => {
            // What it was waiting for.
            let last = tx.sql.one(
                "SELECT outcome FROM calls WHERE id = ?1",
                &[&claim.id],
                Row::json::<Outcome>,
            )?;
            outcome.message = last.unwrap_or_default().message;
            (&[][..], claim.attempts)
        }
    };
    let (reason, condition) = death.map_or(("", "Success"), Death::words);
    outcome.reason = reason.into();
    if !end(tx, &claim.id, &outcome, response, attempts)? {
        return Ok(());
    }
    let destination = if death.is_some() {
        &policy.on_failure
    } else {
        &policy.on_success
    };
    let Some(target) = destination else {
        return Ok(());
    };
    let report = Report {
        claim,
        condition,
        attempts,
        depth: *depth,
        outcome: &outcome,
        response,
    };
    call_destination(tx, &report, target, policy_of(target), headers)
}

fn bury(tx: &mut Transaction, id: &str, death: Death) -> anyhow::Result<()> {
    let outcome = Outcome {
        reason: death.words().0.into(),
        ..Outcome::default()
    };
    end(tx, id, &outcome, &[], 0).map(drop)
}

/// False if it had ended already. Only a dead letter keeps its request, and with that the caller's
/// credentials.
fn end(
    tx: &mut Transaction,
    id: &str,
    outcome: &Outcome,
    response: &[u8],
    attempts: u32,
) -> anyhow::Result<bool> {
    let open = tx.sql.one(
        "SELECT namespace, size FROM calls WHERE id = ?1 AND finished = 0",
        &[&id],
        |row| Ok((row.text()?, row.int()?)),
    )?;
    let Some((namespace, old_size)) = open else {
        return Ok(false);
    };
    let has_failed = !outcome.reason.is_empty();
    let (state, size) = if has_failed {
        ("failed", old_size + i64::try_from(response.len())?)
    } else {
        ("succeeded", size_of_row(response.len()))
    };
    let outcome = serde_json::to_string(outcome)?;
    let expires = tx.expiry(has_failed);
    if !has_failed {
        forget_request(tx, id)?;
    }
    tx.sql.execute(
        "UPDATE calls SET state = ?1, owner = '', finished = ?2, expires = ?3, outcome = ?4, response = ?5,
         attempts = ?6, size = ?7 WHERE id = ?8",
        &[&state, &tx.now, &expires, &outcome, &response, &attempts, &size, &id],
    )?;
    tx.count(&namespace, -1, size - old_size);
    tx.ended.push(id.to_owned());
    Ok(true)
}

pub fn forget_request(tx: &mut Transaction, id: &str) -> anyhow::Result<()> {
    tx.sql.execute(
        "UPDATE calls SET request = '', body = ?1 WHERE id = ?2",
        &[&NO_BYTES, &id],
    )?;
    Ok(())
}

struct Report<'a> {
    claim: &'a Claim,
    condition: &'a str,
    attempts: u32,
    depth: u32,
    outcome: &'a Outcome,
    response: &'a [u8],
}

impl Report<'_> {
    /// In Fission's form, which leaves out what is empty or false.
    fn envelope(&self) -> String {
        let claim = self.claim;
        let payload = |bytes: &[u8]| (!bytes.is_empty()).then(|| BASE64_STANDARD.encode(bytes));
        let is_omitted = claim.body.len() > MAX_PAYLOAD_BYTES;
        let is_cut = self.response.len() > MAX_PAYLOAD_BYTES;
        let mut envelope = json!({});
        let whole = json!({
            "version": "1.0",
            "requestContext": {
                "invocationId": claim.id,
                "functionRef": format!("{}/{}", claim.namespace(), function_of(target_of(&claim.lane))),
                "condition": self.condition,
                "attempts": self.attempts,
                "depth": self.depth,
            },
            "requestPayload": payload(&claim.body).filter(|_| !is_omitted),
            "requestPayloadOmitted": is_omitted.then_some(true),
            "responseContext": {"statusCode": self.outcome.status, "truncated": is_cut.then_some(true)},
            "responsePayload": payload(&self.response[..self.response.len().min(MAX_PAYLOAD_BYTES)]),
        });
        json_patch::merge(&mut envelope, &whole);
        envelope.to_string()
    }
}

/// One that is too deep becomes a dead letter, which can be redriven.
fn call_destination(
    tx: &mut Transaction,
    report: &Report,
    target: &str,
    policy: Policy,
    callers: &Headers,
) -> anyhow::Result<()> {
    let mut headers = callers.trace_context();
    headers
        .0
        .push((CONTENT_TYPE.to_string(), "application/json".into()));
    let id = new_id();
    let envelope = report.envelope();
    let entry = Entry {
        id: &id,
        run: "",
        namespace: report.claim.namespace(),
        target,
        due: tx.now,
        max_age: policy.max_age,
        work: &Work::Call {
            method: "POST".into(),
            path: "/".into(),
            headers,
            policy: policy.into(),
            depth: report.depth + 1,
        },
        body: envelope.as_bytes(),
    };
    let size = queue::push(tx, &entry)?;
    tx.count(entry.namespace, 1, size);
    if report.depth >= MAX_DEPTH {
        bury(tx, &id, Death::TooDeep)?;
    }
    Ok(())
}
