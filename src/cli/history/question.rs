//! Puts a question to the operator, through a router.

use serde::de::DeserializeOwned;

use crate::{
    cli::{access::Access, answer},
    protocol::history::Question,
};

pub async fn ask<T: DeserializeOwned>(access: &Access, question: &Question) -> anyhow::Result<T> {
    answer::read(access.get(&question.path()).await?).await
}
