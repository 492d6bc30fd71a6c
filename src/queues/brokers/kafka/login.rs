//! The ways to log in to Kafka, with the settings that KEDA has for them.

use krafka::auth::{AuthConfig, AwsMskIamCredentials, ClientCredentials, OidcTokenProvider};

use crate::{
    api::common::Problem,
    protocol::trigger::{Login, Mechanism, Subscription},
    queues::{
        session::{BROKER_TIMEOUT, credential, invalid_setting},
        settings::{Settings, blob},
    },
    support::tls,
};

pub fn configure(settings: &mut Settings, subscription: &mut Subscription) -> Result<(), String> {
    let mechanisms = [
        ("none", None),
        ("plaintext", Some(Mechanism::Plain)),
        ("scram_sha256", Some(Mechanism::ScramSha256)),
        ("scram_sha512", Some(Mechanism::ScramSha512)),
        ("oauthbearer", Some(Mechanism::OAuth)),
    ];
    let Some(mechanism) = settings.choose("sasl", &mechanisms)?.flatten() else {
        return Ok(());
    };
    if mechanism == Mechanism::OAuth {
        let providers = [("bearer", false), ("aws_msk_iam", true)];
        if settings.choose("saslTokenProvider", &providers)? == Some(true) {
            return configure_iam(settings, subscription);
        }
        configure_oauth(settings, subscription)?;
    }
    let login = settings.password(mechanism)?;
    subscription.login = Some(login.ok_or("sasl needs a username and a password")?);
    Ok(())
}

fn configure_oauth(settings: &mut Settings, subscription: &mut Subscription) -> Result<(), String> {
    let endpoint = settings
        .take(&["oauthTokenEndpointUri"])
        .filter(|it| it.starts_with("https://"))
        .ok_or("oauthbearer needs an oauthTokenEndpointUri that starts with https://")?;
    subscription.set_option("endpoint", Some(endpoint));
    let scopes = settings
        .take(&["scopes"])
        .map(|list| Vec::from_iter(list.split([',', ' ']).filter(|it| !it.is_empty())).join(" "));
    subscription.set_option("scopes", scopes);
    let extensions = settings.take(&["oauthExtensions"]);
    pairs(extensions.as_deref().unwrap_or_default())?;
    subscription.set_option("extensions", extensions);
    if let Some(ca) = settings.pem(&["oauthCa"]) {
        tls::from_pem(Some(&ca.0), None).map_err(|error| format!("oauthCa: {error:#}"))?;
        subscription.options.insert("ca".into(), ca);
    }
    Ok(())
}

fn pairs(list: &str) -> Result<Vec<(&str, &str)>, &'static str> {
    let items = list.split(',').filter(|it| !it.trim().is_empty());
    items
        .map(|item| {
            let (name, value) = item
                .split_once('=')
                .ok_or("oauthExtensions must be like NAME=VALUE,NAME=VALUE")?;
            Ok((name.trim(), value.trim()))
        })
        .collect()
}

fn configure_iam(settings: &mut Settings, subscription: &mut Subscription) -> Result<(), String> {
    let given =
        ["awsRegion", "awsAccessKeyID", "awsSecretAccessKey"].map(|it| settings.take(&[it]));
    let [Some(region), Some(id), Some(secret)] = given else {
        return Err("aws_msk_iam needs awsRegion, awsAccessKeyID and awsSecretAccessKey".into());
    };
    subscription.set_option("region", Some(region));
    subscription.set_option("token", settings.take(&["awsSessionToken"]));
    subscription.login = Some(Login::Password {
        mechanism: Mechanism::AwsIam,
        user: id,
        password: blob(secret),
    });
    subscription.require_tls();
    Ok(())
}

pub fn of(subscription: &Subscription) -> Result<AuthConfig, Problem> {
    let Some(Login::Password {
        mechanism,
        user,
        password,
    }) = &subscription.login
    else {
        return Ok(AuthConfig::plaintext());
    };
    let password = credential("password", password)?;
    Ok(match mechanism {
        Mechanism::Plain => AuthConfig::sasl_plain(user, password),
        Mechanism::ScramSha256 => AuthConfig::sasl_scram_sha256(user, password),
        Mechanism::ScramSha512 => AuthConfig::sasl_scram_sha512(user, password),
        Mechanism::OAuth => {
            AuthConfig::sasl_oauthbearer_provider(tokens(subscription, user, password)?)
        }
        Mechanism::AwsIam => {
            let region = subscription.option("region").unwrap_or_default();
            let mut key = AwsMskIamCredentials::new(user, password, region);
            if let Some(token) = subscription.option("token") {
                key = key.with_session_token(token);
            }
            AuthConfig::aws_msk_iam_with_credentials(key)
        }
    })
}

fn tokens(
    subscription: &Subscription,
    id: &str,
    secret: &str,
) -> Result<OidcTokenProvider, Problem> {
    let option = |name| subscription.option(name).unwrap_or_default();
    let mut provider = OidcTokenProvider::builder(option("endpoint"))
        .credentials(ClientCredentials::secret(id, secret))
        .request_timeout(BROKER_TIMEOUT);
    if let Some(scopes) = subscription.option("scopes") {
        provider = provider.scope(scopes);
    }
    if let Some(ca) = subscription.option("ca") {
        provider = provider.ca_cert_pem(ca);
    }
    for (name, value) in pairs(option("extensions")).unwrap_or_default() {
        provider = provider.sasl_extension(name, value);
    }
    provider
        .build()
        .map_err(|error| invalid_setting("oauthTokenEndpointUri", error))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use krafka::auth::SaslMechanism;

    use super::*;

    fn login(given: &[(&str, &str)]) -> Result<AuthConfig, String> {
        let all = given.iter().chain(&[("sasl", "oauthbearer")]);
        let metadata = BTreeMap::from_iter(all.map(|(name, it)| ((*name).into(), (*it).into())));
        let mut subscription = Subscription::default();
        let mut settings = Settings::new(Some(&metadata), &BTreeMap::new());
        configure(&mut settings, &mut subscription)?;
        of(&subscription).map_err(|problem| problem.message)
    }

    #[test]
    fn kedas_settings_for_msk_give_an_iam_login_over_tls() {
        let given = [
            ("saslTokenProvider", "aws_msk_iam"),
            ("AWS_REGION", "eu-west-1"),
            ("awsAccessKeyID", "dummy"),
            ("awsSecretAccessKey", "secret"),
            ("awsSessionToken", "token"),
        ];
        let config = login(&given).unwrap();
        assert_eq!(config.sasl_mechanism(), Some(&SaslMechanism::AwsMskIam));
        assert!(config.requires_tls());
        let key = config.aws_msk_iam_credentials().unwrap();
        assert_eq!((key.access_key_id(), key.region()), ("dummy", "eu-west-1"));
        assert!(key.has_session_token());
        assert!(
            login(&given[..3])
                .unwrap_err()
                .contains("awsSecretAccessKey")
        );
    }

    #[test]
    fn a_mistake_in_the_settings_for_oauth_is_named() {
        let endpoint = ("oauthTokenEndpointUri", "https://id.example/token");
        for (given, cause) in [
            (vec![(endpoint.0, "http://id.example")], "https://"),
            (vec![endpoint, ("oauthExtensions", "a=b,c")], "NAME=VALUE"),
            (vec![endpoint, ("oauthCa", "text")], "oauthCa"),
            (vec![endpoint], "needs a username"),
        ] {
            assert!(login(&given).unwrap_err().contains(cause), "{cause}");
        }
    }
}
