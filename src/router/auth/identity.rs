//! Who calls: by a token, an API key, or a ServiceAccount's token.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};
use serde_json::{Value, json};

use super::{guard::Guard, keyring::Keyring};
use crate::{
    api::route_auth::ApiKeys,
    router::{
        failure::Failure,
        headers::Pass,
        review::{Refusal, Reviews},
    },
};

const KEY_NAME_HEADER: HeaderName = HeaderName::from_static("x-fission-api-key-name");

/// The caller's claims, which are null if the route asks for none.
pub async fn of(
    keyring: &Keyring,
    reviews: Option<&Reviews>,
    guard: &Guard,
    headers: &HeaderMap,
) -> Result<(Value, Pass), Failure> {
    let auth = &guard.auth;
    if let Some(jwt) = &auth.jwt {
        let token = bearer(headers).ok_or(Failure::NoToken)?;
        keyring.verify(guard, jwt, token).await?;
        claims_of(token)
    } else if let Some(keys) = &auth.api_keys {
        by_key(keyring, guard, keys, headers).await
    } else if let Some(accounts) = &auth.service_accounts {
        by_account(reviews, &guard.namespace, accounts, headers).await
    } else {
        Ok(Default::default())
    }
}

/// With two such headers, the function might read the one that was not checked.
fn only<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Option<&'a str> {
    let mut all = headers.get_all(name).iter();
    all.next().filter(|_| all.next().is_none())?.to_str().ok()
}

fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = only(headers, &AUTHORIZATION)?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// Of a token that has been checked.
fn claims_of(token: &str) -> Result<(Value, Pass), Failure> {
    let encoded = token.split('.').nth(1).unwrap_or_default();
    let decoded = BASE64_URL_SAFE_NO_PAD.decode(encoded).ok();
    let claims = decoded.and_then(|it| serde_json::from_slice(&it).ok());
    let both = claims.zip(HeaderValue::from_str(encoded).ok());
    let (claims, header) = both.ok_or(Failure::BadToken("it is malformed"))?;
    Ok((
        claims,
        Pass {
            claims: Some(header),
            ..Pass::default()
        },
    ))
}

async fn by_key(
    keyring: &Keyring,
    guard: &Guard,
    keys: &ApiKeys,
    headers: &HeaderMap,
) -> Result<(Value, Pass), Failure> {
    let header = HeaderName::try_from(keys.header_name()).map_err(|_| Failure::NoKeys)?;
    let key = if header == AUTHORIZATION {
        bearer(headers)
    } else {
        only(headers, &header)
    };
    let key = key.ok_or_else(|| {
        Failure::BadKey(format!(
            "this route needs an API key, in one header {header}"
        ))
    })?;
    let name = keyring.name_of(guard, key).await?;
    let told = HeaderValue::try_from(&name).map_err(|_| Failure::NoKeys)?;
    Ok((
        json!({"sub": name}),
        Pass {
            claims: None,
            told: vec![(KEY_NAME_HEADER, told)],
            withheld: Some(header),
        },
    ))
}

/// The function is not given the token, with which it could call as its caller.
async fn by_account(
    reviews: Option<&Reviews>,
    namespace: &str,
    accounts: &[String],
    headers: &HeaderMap,
) -> Result<(Value, Pass), Failure> {
    const UNREVIEWED: Failure = Failure::NoDecision("the API server has not reviewed the token");
    let token = bearer(headers).ok_or(Failure::NoToken)?;
    let audience = format!("fissile.io/routes/{namespace}");
    let account = match reviews
        .ok_or(UNREVIEWED)?
        .account_of(token, &audience)
        .await
    {
        Ok(account) => account,
        Err(Refusal::Unreviewed) => return Err(UNREVIEWED),
        Err(Refusal::Invalid) => {
            return Err(Failure::BadToken(
                "it is no ServiceAccount's for this namespace's routes, or has expired",
            ));
        }
    };
    let is_listed = accounts.iter().any(|listed| {
        let (of, name) = listed.split_once('/').unwrap_or((namespace, listed));
        of == account.namespace && (name == "*" || name == account.name)
    });
    if !is_listed {
        return Err(Failure::Forbidden(format!(
            "the route does not list the ServiceAccount {}/{}",
            account.namespace, account.name
        )));
    }
    let (claims, pass) = claims_of(token)?;
    Ok((
        claims,
        Pass {
            withheld: Some(AUTHORIZATION),
            ..pass
        },
    ))
}
