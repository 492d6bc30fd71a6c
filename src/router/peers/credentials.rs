//! What is signed and checked with the key that all routers share.

use http::{HeaderMap, HeaderValue};
use ring::hmac;

use super::{PEER, Peers};
use crate::{
    protocol::{
        call, durable,
        sibling::Holder,
        trigger::{grant, granted},
    },
    router::{
        backend::KeptToken,
        caller::Caller,
        proof::{PROOF, proof},
    },
};

impl Peers {
    pub fn answer_challenge(&self, headers: &HeaderMap) -> Option<HeaderValue> {
        let challenge = headers.get(PROOF)?.as_bytes();
        let answer = proof(&self.set.read().as_ref()?.key, &self.own, challenge);
        answer.try_into().ok()
    }

    /// The caller, if another router has passed the call on. Either way the header goes.
    pub fn unwrap_caller(&self, headers: &mut HeaderMap) -> Option<Caller> {
        let value = headers.remove(PEER)?;
        let (password, caller) = value.to_str().ok()?.split_once(' ')?;
        let password = hex::decode(password).ok()?;
        hmac::verify(&self.set.read().as_ref()?.key, b"password", &password).ok()?;
        Caller::parse(caller)
    }

    /// The id of the function that a trigger's grant is good for.
    pub fn granted<'a>(&self, grant: &'a HeaderValue) -> Option<&'a str> {
        granted(
            &self.set.read().as_ref()?.key,
            grant.to_str().ok()?,
            jiff::Timestamp::now().as_second(),
        )
    }

    /// For a call of this router's own. It allows for clocks that differ.
    pub fn grant(&self, function: &str) -> Option<String> {
        const SECONDS: i64 = 600;
        Some(grant(
            &self.set.read().as_ref()?.key,
            function,
            jiff::Timestamp::now().as_second() + SECONDS,
        ))
    }

    /// Whom a fetcher's credential names.
    pub fn holder(&self, credential: &str) -> Option<Holder> {
        Holder::of_credential(&self.set.read().as_ref()?.key, credential)
    }

    pub fn durable_password(&self) -> Option<String> {
        Some(durable::password(&self.set.read().as_ref()?.key))
    }

    /// Whether the durable role has sent it.
    pub fn is_delivery(&self, headers: &HeaderMap) -> bool {
        self.set
            .read()
            .as_ref()
            .is_some_and(|set| durable::has_password(&set.key, headers))
    }

    pub fn sign_ticket(&self, subject: &str) -> Option<String> {
        let tag = hmac::sign(
            &self.set.read().as_ref()?.key,
            format!("result:{subject}").as_bytes(),
        );
        Some(hex::encode(tag))
    }

    pub fn is_ticket(&self, subject: &str, tag: &str) -> bool {
        let set = self.set.read();
        let both = set.as_ref().zip(hex::decode(tag).ok());
        both.is_some_and(|(set, tag)| {
            hmac::verify(&set.key, format!("result:{subject}").as_bytes(), &tag).is_ok()
        })
    }

    /// What the function's runtime asks of a call. `kept` saves working it out for each.
    pub fn call_token(&self, function: &str, kept: &KeptToken) -> Option<HeaderValue> {
        let set = self.set.read();
        let set = set.as_ref()?;
        let mut kept = kept.lock();
        kept.take_if(|(password, _)| *password != set.password);
        if kept.is_none() {
            let token = call::token(&set.key, function).try_into().ok()?;
            *kept = Some((set.password.clone(), token));
        }
        kept.as_ref().map(|(_, token)| token.clone())
    }

    /// The value of [`PEER`], which admits a call at another router.
    pub fn password_for(&self, caller: &Caller) -> Option<HeaderValue> {
        let header = format!("{} {caller}", self.set.read().as_ref()?.password);
        header.try_into().ok()
    }
}
