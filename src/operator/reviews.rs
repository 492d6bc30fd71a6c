//! Asks the API server whose token a peer has shown.

use std::net::IpAddr;

use anyhow::Context;
use k8s_openapi::api::authentication::v1::{TokenReview, TokenReviewSpec};
use kube::{Api, Client, api::PostParams};
use tokio::sync::Semaphore;

use crate::{
    protocol::{AUDIENCE, Role, Uid},
    support::shares::Shares,
};

const CONCURRENT_REVIEWS: usize = 32;
/// Functions can reach the operator, and their bad tokens must not hold up real peers.
const REVIEWS_PER_ADDRESS: usize = 2;
const POD_UID: &str = "authentication.kubernetes.io/pod-uid";

pub struct Identity {
    pub user: String,
    /// The pod that the token is bound to.
    pub pod: Uid,
}

pub struct Reviews {
    api: Api<TokenReview>,
    by_address: Shares<IpAddr>,
    /// After a handover every fetcher connects at once, and cold calls wait for the routers.
    routers: Semaphore,
    others: Semaphore,
}

impl Reviews {
    pub fn new(client: Client) -> Self {
        Self {
            api: Api::all(client),
            by_address: Shares::new(REVIEWS_PER_ADDRESS),
            routers: Semaphore::new(CONCURRENT_REVIEWS),
            others: Semaphore::new(CONCURRENT_REVIEWS),
        }
    }

    /// `role` is what the peer claims to be.
    pub async fn review(&self, token: &str, role: Role, from: IpAddr) -> anyhow::Result<Identity> {
        let _share = self.by_address.take(from).await;
        let _turn = match role {
            Role::Router => self.routers.acquire().await?,
            Role::Fetcher | Role::Consumer => self.others.acquire().await?,
        };
        let request = TokenReview {
            spec: TokenReviewSpec {
                audiences: Some(vec![AUDIENCE.into()]),
                token: Some(token.to_owned()),
            },
            ..Default::default()
        };
        let answer = self.api.create(&PostParams::default(), &request).await;
        identity(answer.context("the token could not be reviewed")?)
    }
}

fn identity(review: TokenReview) -> anyhow::Result<Identity> {
    let status = review.status.unwrap_or_default();
    let is_for_us = status.audiences.iter().flatten().any(|it| it == AUDIENCE);
    let is_valid = is_for_us && status.authenticated == Some(true);
    let user = status.user.filter(|_| is_valid);
    let user = user.context("the token is not valid")?;
    let pod = user.extra.as_ref().and_then(|it| it.get(POD_UID)?.first());
    Ok(Identity {
        pod: pod
            .context("the token is not bound to a pod")?
            .as_str()
            .into(),
        user: user.username.unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, sync::Arc, time::Duration};

    use http::{Request, Response};
    use kube::client::Body;
    use serde_json::{Value, json};

    use super::*;

    /// It never answers for the token `slow`.
    async fn api_server(request: Request<Body>) -> Result<Response<Body>, Infallible> {
        let body = request.into_body().collect_bytes().await.unwrap();
        let mut review: Value = serde_json::from_slice(&body).unwrap();
        if review["spec"]["token"] == "slow" {
            std::future::pending::<()>().await;
        }
        let user = json!({"username": "router", "extra": {POD_UID: ["pod"]}});
        review["status"] = json!({"authenticated": true, "audiences": [AUDIENCE], "user": user});
        Ok(Response::new(review.to_string().into_bytes().into()))
    }

    #[tokio::test]
    async fn a_router_does_not_wait_behind_fetchers() {
        let client = Client::new(tower::service_fn(api_server), "system");
        let reviews = Arc::new(Reviews::new(client));
        for host in 0..100 {
            let reviews = reviews.clone();
            let from = IpAddr::from([10, 0, 0, host]);
            tokio::spawn(async move { reviews.review("slow", Role::Fetcher, from).await });
        }
        while reviews.others.available_permits() > 0 {
            tokio::task::yield_now().await;
        }
        let router = reviews.review("quick", Role::Router, IpAddr::from([10, 0, 1, 1]));
        let identity = tokio::time::timeout(Duration::from_secs(30), router).await;
        assert_eq!(&*identity.unwrap().unwrap().pod, "pod");
    }
}
