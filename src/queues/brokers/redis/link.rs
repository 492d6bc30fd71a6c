//! A connection that is made when it is needed, and again after it has failed.

use std::{sync::Arc, time::Duration};

use redis::{
    AsyncConnectionConfig, Cmd, ErrorKind, FromRedisValue, RedisConnectionInfo, RedisError,
    aio::MultiplexedConnection,
};
use rustls::pki_types::ServerName;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::Mutex,
    time::timeout,
};
use tokio_rustls::TlsConnector;

use crate::{
    api::{common::Problem, reason::Reason},
    protocol::trigger::{Login, Subscription},
    queues::{
        queue::Unpublished,
        session::{BROKER_TIMEOUT, credential, login_refused, tls_config, unreachable},
    },
};

/// Longer than any command blocks, and shorter than the pump waits, so that a server that has
/// vanished is dialled again.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Link {
    subscription: Arc<Subscription>,
    open: Mutex<Option<MultiplexedConnection>>,
}

/// For a command that blocks. At 0 it would for ever.
pub fn milliseconds(wait: Duration) -> u64 {
    u64::try_from(wait.as_millis()).unwrap_or(u64::MAX).max(1)
}

impl Link {
    pub fn new(subscription: &Arc<Subscription>) -> Self {
        Self {
            subscription: subscription.clone(),
            open: Mutex::default(),
        }
    }

    pub async fn ask<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, Problem> {
        let outcome = command.query_async(&mut self.connection().await?).await;
        // After a failover, the old primary still answers.
        if outcome
            .as_ref()
            .is_err_and(|error| error.code().is_none_or(|it| it == "READONLY"))
        {
            *self.open.lock().await = None;
        }
        outcome.map_err(|error| self.explain(&error))
    }

    pub async fn store(&self, command: &Cmd) -> Result<(), Unpublished> {
        self.ask(command)
            .await
            .map_err(|problem| Unpublished::ForNow(problem.message))
    }

    fn explain(&self, error: &RedisError) -> Problem {
        match error.code() {
            Some("NOAUTH" | "WRONGPASS") => login_refused(error),
            _ if error.kind() == ErrorKind::AuthenticationFailed => login_refused(error),
            None | Some("LOADING" | "READONLY" | "BUSY") => unreachable(&self.subscription, error),
            Some("WRONGTYPE") => Problem::new(
                Reason::SubscriptionRefused,
                "the key holds another type of value: `redis` takes lists, and `redis-streams` streams",
            ),
            Some(_) => Problem::new(Reason::SubscriptionRefused, error.to_string()),
        }
    }

    async fn connection(&self) -> Result<MultiplexedConnection, Problem> {
        let mut open = self.open.lock().await;
        if let Some(connection) = &*open {
            return Ok(connection.clone());
        }
        let dialled = timeout(BROKER_TIMEOUT, self.dial()).await;
        let connection =
            dialled.map_err(|_| unreachable(&self.subscription, "it does not answer"))??;
        Ok(open.insert(connection).clone())
    }

    async fn dial(&self) -> Result<MultiplexedConnection, Problem> {
        let subscription = &*self.subscription;
        let address = subscription.servers.concat();
        let socket = TcpStream::connect(&address)
            .await
            .map_err(|error| unreachable(subscription, error))?;
        let _ = socket.set_nodelay(true);
        if subscription.tls.is_none() {
            return self.log_in(socket).await;
        }
        let (host, _) = address.rsplit_once(':').unwrap_or_default();
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let name = name.map_err(|error| unreachable(subscription, error))?;
        let secured = TlsConnector::from(Arc::new(tls_config(subscription)?))
            .connect(name, socket)
            .await;
        self.log_in(secured.map_err(|error| unreachable(subscription, error))?)
            .await
    }

    async fn log_in(
        &self,
        socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) -> Result<MultiplexedConnection, Problem> {
        let database = self
            .subscription
            .option("database")
            .and_then(|it| it.parse().ok());
        let mut info = RedisConnectionInfo::default().set_db(database.unwrap_or(0));
        if let Some(Login::Password { user, password, .. }) = &self.subscription.login {
            info = info.set_password(credential("password", password)?);
            if !user.is_empty() {
                info = info.set_username(user);
            }
        }
        let config = AsyncConnectionConfig::new().set_response_timeout(Some(ANSWER_TIMEOUT));
        let opened = MultiplexedConnection::new_with_config(&info, socket, config).await;
        let (connection, driver) = opened.map_err(|error| self.explain(&error))?;
        // It ends with the last clone of the connection.
        tokio::spawn(driver);
        Ok(connection)
    }
}
