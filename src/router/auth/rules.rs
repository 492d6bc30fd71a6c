//! What a caller may do, by its claims.

use http::Method;
use serde_json::Value;

use crate::{api::route_auth::Rule, router::failure::Failure};

/// Providers name claims by URLs, so a whole name comes before a path. Null if there is none.
pub fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims
        .get(name)
        .unwrap_or_else(|| name.split('.').fold(claims, |found, part| &found[part]))
}

fn is(found: &Value, wanted: &str) -> bool {
    match found {
        Value::String(text) => text == wanted,
        Value::Bool(flag) => wanted.parse() == Ok(*flag),
        Value::Number(number) => number.to_string() == wanted,
        Value::Array(items) => items.iter().any(|it| is(it, wanted)),
        Value::Null | Value::Object(_) => false,
    }
}

fn has_scope(claims: &Value, wanted: &str) -> bool {
    [&claims["scope"], &claims["scp"]]
        .into_iter()
        .any(|found| match found {
            Value::String(list) => list.split(' ').any(|it| it == wanted),
            other => is(other, wanted),
        })
}

/// Frameworks take `delete` for DELETE.
fn is_for(rule: &Rule, method: &Method) -> bool {
    let is = |name: &str| method.as_str().eq_ignore_ascii_case(name);
    let methods = rule.methods.as_deref().unwrap_or_default();
    methods.is_empty()
        || methods
            .iter()
            .any(|it| is(it) || (it == "GET" && is("HEAD")))
}

/// What the caller lacks. The values that would do are not told.
fn lack(rule: &Rule, claims: &Value) -> Option<String> {
    if let Some(scope) = rule
        .scopes
        .iter()
        .flatten()
        .find(|it| !has_scope(claims, it))
    {
        return Some(format!("the scope {scope:?}"));
    }
    let mut wanted = rule.claims.iter().flatten();
    let (name, _) =
        wanted.find(|(name, values)| !values.iter().any(|it| is(claim(claims, name), it)))?;
    Some(format!("another value of the claim {name:?}"))
}

pub fn check(rules: &[Rule], method: &Method, claims: &Value) -> Result<(), Failure> {
    for (number, rule) in (1..).zip(rules).filter(|(_, rule)| is_for(rule, method)) {
        if let Some(lack) = lack(rule, claims) {
            let name = if rule.name.is_empty() {
                number.to_string()
            } else {
                format!("{:?}", rule.name)
            };
            return Err(Failure::Forbidden(format!("rule {name} asks for {lack}")));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_rule_for_the_method_must_hold() {
        let claims = json!({"scope": "read write:own", "scp": ["extra"], "realm": {"roles": ["ops"]}, "https://a.example/on": true, "n": null});
        for (method, rule, passes) in [
            ("GET", json!({"scopes": ["read", "extra"]}), true),
            ("GET", json!({"scopes": ["write"]}), false),
            (
                "GET",
                json!({"methods": ["POST"], "scopes": ["write"]}),
                true,
            ),
            (
                "HEAD",
                json!({"methods": ["GET"], "scopes": ["write"]}),
                false,
            ),
            (
                "delete",
                json!({"methods": ["DELETE"], "scopes": ["write"]}),
                false,
            ),
            (
                "GET",
                json!({"claims": {"realm.roles": ["dev", "ops"], "https://a.example/on": ["true"]}}),
                true,
            ),
            ("GET", json!({"claims": {"realm.roles": []}}), false),
            ("GET", json!({"claims": {"n": ["null"]}}), false),
            ("GET", json!({"claims": {"missing": [""]}}), false),
        ] {
            let rules = [
                Rule::default(),
                serde_json::from_value(rule.clone()).unwrap(),
            ];
            assert_eq!(
                check(&rules, &method.parse().unwrap(), &claims).is_ok(),
                passes,
                "{method} {rule}"
            );
        }
    }
}
