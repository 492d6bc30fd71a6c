//! A trigger's settings, which are taken one by one so that those left over can be named.
//!
//! Fission turns both `metadata` and the Secret's keys into variables for KEDA's connectors, so a
//! setting may stand in either, as `bootstrapServers` or as `BOOTSTRAP_SERVERS`. The Secret wins.

use std::{collections::BTreeMap, time::Duration};

use percent_encoding::percent_decode_str;
use url::Url;

use crate::{
    api::common::duration,
    protocol::{
        fetcher::Blob,
        trigger::{Login, MAX_PARALLEL, Mechanism, Tls},
    },
    support::{text, tls},
};

const MAX_LEASE_SECONDS: u64 = 24 * 3600;
/// Some editors begin a file with it, and a Secret is often made from a file.
const BYTE_ORDER_MARK: char = '\u{feff}';

/// These tell KEDA how to measure the lag, which the consumer knows itself.
const FOR_KEDA: &[&str] = &[
    "queuename",
    "queuelength",
    "activationqueuelength",
    "listname",
    "listlength",
    "activationlistlength",
    "pendingentriescount",
    "streamlength",
    "lagcount",
    "mode",
    "value",
    "activationvalue",
    "protocol",
    "scaleoninflight",
    "scaleondelayed",
    "identityowner",
    "topic",
    "account",
    "natsservermonitoringendpoint",
    "usehttps",
    "lagthreshold",
    "activationlagthreshold",
];

#[derive(Default)]
pub struct Settings {
    /// What has yet to be read, by its plain name.
    unread: BTreeMap<String, String>,
    /// The same for the Secret's values that are not text, with their keys.
    not_text: BTreeMap<String, String>,
    /// The key of one of those that was asked for.
    unreadable: Option<String>,
}

fn plain(name: &str) -> String {
    name.chars()
        .filter(char::is_ascii_alphanumeric)
        .collect::<String>()
        .to_ascii_lowercase()
}

pub fn blob(text: String) -> Blob {
    Blob(text.into())
}

/// With a host, and one of these schemes. The first is the default.
pub fn address(server: &str, schemes: [&str; 2]) -> Option<Url> {
    let url = if server.contains("://") {
        Url::parse(server)
    } else {
        Url::parse(&format!("{}://{server}", schemes[0]))
    };
    url.ok()
        .filter(|url| url.has_host() && schemes.contains(&url.scheme()))
}

/// Takes the user and the password out of an address, since that shows in status.
pub fn take_login(url: &mut Url) -> (String, Option<String>) {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let login = (decoded(url.username()), url.password().map(decoded));
    // These fail only for an address with no host.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    login
}

pub fn plain_login(user: String, password: String) -> Login {
    Login::Password {
        mechanism: Mechanism::Plain,
        user,
        password: blob(password),
    }
}

impl Settings {
    pub fn new(
        metadata: Option<&BTreeMap<String, String>>,
        secret: &BTreeMap<String, Blob>,
    ) -> Self {
        let mut settings = Self::default();
        for (name, value) in metadata.into_iter().flatten() {
            settings.unread.insert(plain(name), value.trim().to_owned());
        }
        for (name, value) in secret {
            if let Ok(value) = value.text() {
                let value = value.trim_start_matches(BYTE_ORDER_MARK);
                settings.unread.insert(plain(name), value.trim().to_owned());
            } else {
                settings.not_text.insert(plain(name), name.clone());
            }
        }
        settings
    }

    /// Whether the setting is given, and has yet to be taken.
    pub fn has(&self, name: &str) -> bool {
        self.unread.contains_key(&plain(name))
    }

    /// Once all that count have been taken: whether this one was given to no purpose.
    pub fn is_ignored(&self, name: &str) -> bool {
        self.has(name) && !FOR_KEDA.contains(&plain(name).as_str())
    }

    /// The Secret's key for a setting that was asked for, and is not text.
    pub fn unreadable(&self) -> Option<&str> {
        self.unreadable.as_deref()
    }

    /// The Secret's other keys whose values are not text.
    pub fn not_text(&self) -> impl Iterator<Item = &String> {
        self.not_text.values()
    }

    /// Takes the setting under all of its names, and gives the first value that is not empty.
    pub fn take(&mut self, names: &[&str]) -> Option<String> {
        let mut values = Vec::new();
        for name in names {
            if let Some(key) = self.not_text.remove(&plain(name)) {
                self.unreadable.get_or_insert(key);
            }
            values.extend(self.unread.remove(&plain(name)));
        }
        values.into_iter().find(|value| !value.is_empty())
    }

    /// What the given choice stands for, or `None` if none is given.
    pub fn choose<T: Copy>(
        &mut self,
        name: &str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, String> {
        let Some(value) = self.take(&[name]) else {
            return Ok(None);
        };
        for (choice, meaning) in choices {
            if plain(choice) == plain(&value) {
                return Ok(Some(*meaning));
            }
        }
        let choices: Vec<_> = choices.iter().map(|(choice, _)| *choice).collect();
        Err(format!("{name} must be one of {}", choices.join(", ")))
    }

    pub fn servers(&mut self, names: &[&str]) -> Result<Vec<String>, String> {
        let list = self.take(names).unwrap_or_default();
        let servers: Vec<_> = list
            .split([',', ' ', '\n', '\r'])
            .filter(|it| !it.is_empty())
            .map(str::to_owned)
            .collect();
        if servers.is_empty() {
            Err(format!("metadata.{} is required", names[0]))
        } else {
            Ok(servers)
        }
    }

    pub fn password(&mut self, mechanism: Mechanism) -> Result<Option<Login>, String> {
        match (self.take(&["username", "user"]), self.take(&["password"])) {
            (Some(user), Some(password)) => Ok(Some(Login::Password {
                mechanism,
                user,
                password: blob(password),
            })),
            (None, None) => Ok(None),
            _ => Err("give both username and password".into()),
        }
    }

    pub fn tls(&mut self) -> Result<Option<Tls>, String> {
        let switch = [
            ("disable", false),
            ("enable", true),
            ("disabled", false),
            ("enabled", true),
            ("false", false),
            ("true", true),
        ];
        let is_enabled = self.choose("tls", &switch)?;
        let ca = self.pem(&["ca", "ca.crt"]);
        let cert = self.pem(&["cert", "tls.crt"]);
        let key = self.pem(&["key", "tls.key"]);
        if cert.is_some() != key.is_some() {
            return Err("give both cert and key".into());
        }
        let identity = cert.zip(key);
        tls::from_pem(
            ca.as_ref().map(|ca| &*ca.0),
            identity.as_ref().map(|(cert, key)| (&*cert.0, &*key.0)),
        )
        .map_err(|error| format!("{error:#}"))?;
        let is_enabled = is_enabled.unwrap_or(ca.is_some() || identity.is_some());
        Ok(is_enabled.then_some(Tls { ca, identity }))
    }

    pub fn pem(&mut self, names: &[&str]) -> Option<Blob> {
        let pem = self.take(names)?;
        Some(blob(text::tidy_pem(&pem)))
    }

    pub fn lease(&mut self, default: Duration) -> Result<Duration, String> {
        let Some(text) = self.take(&["ackwait"]) else {
            return Ok(default);
        };
        match duration(&text) {
            Ok(wait) if (1..=MAX_LEASE_SECONDS).contains(&wait.as_secs()) => Ok(wait),
            _ => Err("ackwait must be from 1s to 24h".into()),
        }
    }

    pub fn parallel(&mut self, default: usize) -> Result<usize, String> {
        let Some(value) = self.take(&["concurrent"]) else {
            return Ok(default.min(MAX_PARALLEL));
        };
        let parsed = value
            .parse()
            .ok()
            .filter(|count| (1..=MAX_PARALLEL).contains(count));
        parsed.ok_or_else(|| format!("concurrent must be a number from 1 to {MAX_PARALLEL}"))
    }
}
