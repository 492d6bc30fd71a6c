//! The role's metrics.

use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry};

use super::{calls::verdict::Tried, transaction::Usage};
use crate::{
    api::target::function_of,
    delivery::Miss,
    support::{admin::register, kubernetes::Key},
};

pub struct Metrics {
    pub registry: Registry,
    tries: IntCounterVec,
    pending: IntGaugeVec,
    bytes: IntGaugeVec,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Self> {
        let registry = Registry::new();
        let gauge = |name, help| {
            register(
                &registry,
                IntGaugeVec::new(Opts::new(name, help), &["function_namespace"])?,
            )
        };
        let tries = Opts::new(
            "fissile_durable_tries_total",
            "Tries of asynchronous calls and workflow steps.",
        );
        let labels = ["function_namespace", "function_name", "kind", "result"];
        Ok(Self {
            tries: register(&registry, IntCounterVec::new(tries, &labels)?)?,
            pending: gauge(
                "fissile_durable_pending",
                "Unfinished asynchronous calls and workflow runs.",
            )?,
            bytes: gauge(
                "fissile_durable_bytes",
                "What calls and runs take of their namespace's quota.",
            )?,
            registry,
        })
    }

    pub fn count(&self, target: &Key, is_step: bool, tried: &Tried) {
        let result = match tried {
            Tried::Heard(heard) if heard.answer.status.is_success() => "succeeded",
            Tried::Missed(Miss::Unsent(_)) => "unsent",
            Tried::Missed(Miss::Lost(_)) => "lost",
            Tried::Heard(_) | Tried::Missed(_) => "failed",
            Tried::Expired => "expired",
        };
        let kind = if is_step { "step" } else { "call" };
        self.tries
            .with_label_values(&[&target.namespace, function_of(&target.name), kind, result])
            .inc();
    }

    pub fn show(&self, usages: &[(String, Usage)]) {
        self.pending.reset();
        self.bytes.reset();
        for (namespace, usage) in usages {
            self.pending
                .with_label_values(&[namespace])
                .set(usage.pending);
            self.bytes.with_label_values(&[namespace]).set(usage.bytes);
        }
    }
}
