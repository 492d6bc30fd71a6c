//! Which requests the console takes. Any web page and any local user can reach its port.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use http::{
    HeaderMap, HeaderName,
    header::{AUTHORIZATION, HOST, ORIGIN},
};
use ring::rand::{SystemRandom, generate};

use crate::{cli::output::note, support::sha256};

/// Time for a browser to start.
const TICKET_LIFE: Duration = Duration::from_secs(60);

struct Ticket {
    secret: String,
    issued: Instant,
    is_spent: bool,
}

/// The page keeps the token itself. A cookie would also go to every other port of this machine.
pub struct Guard {
    port: u16,
    token: String,
    /// Other users can read the command line that starts a browser. So that has a ticket, which gets
    /// the token once.
    ticket: RefCell<Option<Ticket>>,
    /// The ticket was shown twice, so someone else may have the token.
    is_void: Cell<bool>,
}

fn secret() -> anyhow::Result<String> {
    let random = generate(&SystemRandom::new())
        .map_err(|_| anyhow::anyhow!("the system gives no random bytes"))?;
    Ok(hex::encode::<[u8; 24]>(random.expose()))
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    Some(headers.get(name)?.to_str().unwrap_or_default())
}

/// Digests are compared, so that the time taken tells nothing.
fn shows(headers: &HeaderMap, secret: &str) -> bool {
    let given = text(headers, AUTHORIZATION).and_then(|it| it.strip_prefix("Bearer "));
    given.is_some_and(|it| sha256(it.as_bytes()) == sha256(secret.as_bytes()))
}

impl Guard {
    pub fn new(port: u16) -> anyhow::Result<Self> {
        Ok(Self {
            port,
            token: secret()?,
            ticket: RefCell::default(),
            is_void: Cell::new(false),
        })
    }

    pub fn token(&self) -> &str {
        &self.token
    }

    pub fn issue_ticket(&self) -> anyhow::Result<String> {
        let ticket = Ticket {
            secret: secret()?,
            issued: Instant::now(),
            is_spent: false,
        };
        Ok(self.ticket.borrow_mut().insert(ticket).secret.clone())
    }

    /// Another site's name may have been made to lead here, and its page may send requests.
    pub fn is_from_own_page(&self, headers: &HeaderMap) -> bool {
        let host = text(headers, HOST).unwrap_or_default();
        // A browser leaves out the default port.
        let (name, port) = host.split_once(':').unwrap_or((host, "80"));
        ["127.0.0.1", "localhost"].contains(&name)
            && port == self.port.to_string()
            && text(headers, ORIGIN).is_none_or(|it| it.strip_prefix("http://") == Some(host))
    }

    pub fn has_token(&self, headers: &HeaderMap) -> bool {
        !self.is_void.get() && shows(headers, &self.token)
    }

    pub fn redeems_ticket(&self, headers: &HeaderMap) -> bool {
        let mut ticket = self.ticket.borrow_mut();
        let Some(ticket) = ticket.as_mut().filter(|it| shows(headers, &it.secret)) else {
            return false;
        };
        if ticket.is_spent {
            self.is_void.set(true);
            note(
                "the address that the browser was given has been used twice, so the console now refuses everyone; start it again with --no-open",
            );
            return false;
        }
        ticket.is_spent = ticket.issued.elapsed() < TICKET_LIFE;
        ticket.is_spent
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn headers(all: &[(HeaderName, &str)]) -> HeaderMap {
        all.iter()
            .map(|(name, it)| (name.clone(), it.parse().unwrap()))
            .collect()
    }

    #[test]
    fn only_its_own_host_and_origin_pass() {
        let guard = Guard::new(7000).unwrap();
        for host in ["127.0.0.1:7000", "localhost:7000"] {
            assert!(guard.is_from_own_page(&headers(&[(HOST, host)])));
            assert!(guard.is_from_own_page(&headers(&[
                (HOST, host),
                (ORIGIN, &format!("http://{host}"))
            ])));
            for origin in ["null", "", "http://127.0.0.1:7001", "https://example.com"] {
                assert!(
                    !guard.is_from_own_page(&headers(&[(HOST, host), (ORIGIN, origin)])),
                    "{origin}"
                );
            }
        }
        for host in [
            "",
            "localhost",
            "example.com:7000",
            "localhost.example.com:7000",
            "localhost:70001",
        ] {
            assert!(!guard.is_from_own_page(&headers(&[(HOST, host)])), "{host}");
        }
    }

    #[test]
    fn a_ticket_is_good_once_and_is_no_token_and_each_launch_has_its_own() {
        let guard = Guard::new(7000).unwrap();
        let bearing = |secret: &str| headers(&[(AUTHORIZATION, &format!("Bearer {secret}"))]);
        let ticket = bearing(&guard.issue_ticket().unwrap());
        assert!(!guard.redeems_ticket(&bearing("wrong")) && !guard.has_token(&ticket));
        assert!(guard.redeems_ticket(&ticket));
        assert!(guard.has_token(&bearing(guard.token())));
        assert!(!guard.has_token(&HeaderMap::new()));
        assert!(!guard.has_token(&bearing(Guard::new(7000).unwrap().token())));
        assert!(!guard.redeems_ticket(&ticket) && !guard.has_token(&bearing(guard.token())));
    }
}
