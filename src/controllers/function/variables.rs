//! A pool function's `env` and `envFrom`, worked out as the kubelet would for a pod of its own.

use std::collections::BTreeMap;

use super::contents::Contents;
use crate::{
    api::{Function, common::Problem, reason::Reason},
    protocol::fetcher::Blob,
    queries::sources::{Source, SourceKind},
    support::kubernetes::Key,
};

pub type Variables = BTreeMap<String, Blob>;

/// These are read by an interpreter, its libraries or the runtime as the process starts. A `*`
/// stands for any ending.
const READ_AT_START: &str = "PYTHON* LD_* UV_* MALLOC_* GLIBC_* LC_* OPENSSL_* SSL_CERT_* LANG \
    LANGUAGE NODE_OPTIONS NODE_PATH NODE_EXTRA_CA_CERTS NODE_DEBUG* NODE_NO_* NODE_USE_* \
    NODE_ICU_DATA NODE_COMPILE_CACHE RUNTIME_THREADS RUNTIME_PORT BODY_PARSER_LIMIT USERFUNCVOL";

fn is_read_at_start(name: &str) -> bool {
    READ_AT_START.split(' ').any(|known| {
        known
            .strip_suffix('*')
            .map_or(name == known, |start| name.starts_with(start))
    })
}

/// `fixed` has the names in the runtime container's own `env`, which win over `envFrom`.
pub fn resolve(
    function: &Function,
    contents: &Contents,
    fixed: &[&str],
) -> Result<Variables, Problem> {
    let key = Key::of(&function.metadata);
    let spec = &function.spec;
    let mut all = Variables::new();
    let content = |kind, name: &str| {
        contents.get(&Source {
            kind,
            key: key.sibling(name),
        })
    };
    for from in spec.env_from.iter().flatten() {
        let secret = from
            .secret_ref
            .as_ref()
            .and_then(|it| content(SourceKind::Secret, &it.name));
        let found =
            secret.or_else(|| content(SourceKind::ConfigMap, &from.config_map_ref.as_ref()?.name));
        let prefix = from.prefix.as_deref().unwrap_or_default();
        let entries = found.into_iter().flat_map(|found| found.iter());
        all.extend(entries.map(|(name, value)| (format!("{prefix}{name}"), value.clone())));
    }
    all.retain(|name, _| !fixed.contains(&&**name));
    for variable in spec.env.iter().flatten() {
        let from = variable.value_from.as_ref();
        let secret = from.and_then(|from| from.secret_key_ref.as_ref());
        let map = from.and_then(|from| from.config_map_key_ref.as_ref());
        let (kind, name, entry, optional) = match (secret, map) {
            (Some(it), _) => (SourceKind::Secret, &it.name, &it.key, it.optional),
            (_, Some(it)) => (SourceKind::ConfigMap, &it.name, &it.key, it.optional),
            _ => {
                all.insert(
                    variable.name.clone(),
                    Blob(variable.value.clone().unwrap_or_default().into()),
                );
                continue;
            }
        };
        match content(kind, name).and_then(|found| found.get(entry)) {
            Some(value) => {
                all.insert(variable.name.clone(), value.clone());
            }
            None if optional == Some(true) => {}
            None => {
                let message = format!(
                    "{kind:?} {name:?} has no key {entry:?}, which {} needs",
                    variable.name
                );
                return Err(Problem::new(Reason::KeyNotFound, message));
            }
        }
    }
    Ok(all)
}

/// Why a process that already runs cannot be given these, if it cannot.
pub fn need_a_new_process(function: &Function, variables: &Variables) -> Option<String> {
    let mut literals = function.spec.env.iter().flatten();
    let expands = |text: &str| text.contains("$(") || text.contains("$$");
    if let Some(variable) = literals.find(|it| it.value.as_deref().is_some_and(expands)) {
        return Some(format!(
            "the value of {} is for the kubelet to expand",
            variable.name
        ));
    }
    for (name, value) in variables {
        if is_read_at_start(name) {
            return Some(format!("{name} is read as a process starts"));
        }
        if value.0.contains(&0) || name.contains('=') || str::from_utf8(&value.0).is_err() {
            return Some(format!("{name} is not plain text"));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::support::testing::object;

    #[test]
    fn a_name_that_only_begins_like_a_start_up_setting_is_not_one() {
        assert!(
            ["LANG", "PYTHONPATH", "NODE_OPTIONS"]
                .into_iter()
                .all(is_read_at_start)
        );
        assert!(
            !["LANGCHAIN_API_KEY", "NODE_ID", "NODE_ENV", "RUNTIME_NAME"]
                .into_iter()
                .any(is_read_at_start)
        );
    }

    fn variables(spec: Value) -> Result<(Value, Option<String>), Problem> {
        let entries = [("A", "from the Secret"), ("FIXED", "no")]
            .map(|(name, text)| (name.into(), Blob(text.into())));
        let source = Source {
            kind: SourceKind::Secret,
            key: Key::new("ns", "s"),
        };
        let function = object("f", spec);
        let all = resolve(
            &function,
            &[(source, BTreeMap::from(entries).into())].into(),
            &["FIXED"],
        )?;
        Ok((
            all.iter()
                .map(|(name, value)| (name.clone(), value.text().unwrap()))
                .collect(),
            need_a_new_process(&function, &all),
        ))
    }

    #[test]
    fn env_wins_over_the_environments_own_which_wins_over_env_from() {
        let from =
            json!([{"secretRef": {"name": "s"}}, {"secretRef": {"name": "s"}, "prefix": "P_"}]);
        let expected = json!({"A": "own", "P_A": "from the Secret", "P_FIXED": "no", "EMPTY": ""});
        let env = json!([{"name": "A", "value": "own"}, {"name": "EMPTY"}]);
        assert_eq!(
            variables(json!({"envFrom": from, "env": env})),
            Ok((expected, None))
        );
    }

    #[test]
    fn a_missing_key_is_named_unless_it_is_optional() {
        let spec = |optional| {
            let entry = json!({"name": "s", "key": "b", "optional": optional});
            json!({"env": [{"name": "A", "valueFrom": {"secretKeyRef": entry}}]})
        };
        assert_eq!(variables(spec(true)), Ok((json!({}), None)));
        assert_eq!(
            variables(spec(false)).unwrap_err().message,
            r#"Secret "s" has no key "b", which A needs"#
        );
    }

    #[test]
    fn what_a_running_process_cannot_take_is_told_apart() {
        let cases = [
            ("PYTHONHASHSEED", "1"),
            ("A", "$(B)"),
            ("A", "a\0"),
            ("NODE_ENV", "test"),
            ("A", "$5"),
        ];
        let needs = |(name, value)| {
            variables(json!({"env": [{"name": name, "value": value}]}))
                .unwrap()
                .1
                .is_some()
        };
        assert_eq!(cases.map(needs), [true, true, true, false, false]);
    }
}
