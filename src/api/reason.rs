//! Every reason that a condition, an Event or a pod's failure can give. `docs/reasons.md` is
//! generated from the list here.

use std::{borrow::Cow, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Persistence {
    /// It ends when something that is under way has finished.
    Transient,
    /// It may stay until somebody acts.
    Lasting,
}

/// What the docs say of one reason.
pub struct Entry {
    pub name: &'static str,
    pub persistence: Persistence,
    /// The kinds that show it.
    pub kinds: &'static [&'static str],
    /// The cause and the remedy, in Markdown.
    pub advice: &'static str,
}

macro_rules! reasons {
    ($($(#[doc = $advice:literal])+ $name:ident: $persistence:ident [$($kind:ident),+];)+) => {
        /// Why something does not work. It is stored and sent as its name, in a plain string.
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(from = "String", into = "String")]
        pub enum Reason {
            $($(#[doc = $advice])+ $name,)+
            /// A word from Kubernetes or from another version of Fissile, kept as it came. Only
            /// [`Self::parse`] should make one, so that it never holds the name of a variant.
            Other(String),
        }

        pub const CATALOG: &[Entry] = &[$(Entry {
            name: stringify!($name),
            persistence: Persistence::$persistence,
            kinds: &[$(stringify!($kind)),+],
            advice: concat!($($advice),+).trim_ascii_start(),
        }),+];

        impl Reason {
            /// Reads a reason that comes from outside this process.
            pub fn parse(name: &str) -> Self {
                match name {
                    $(stringify!($name) => Self::$name,)+
                    _ => Self::Other(name.to_owned()),
                }
            }

            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$name => stringify!($name),)+
                    Self::Other(name) => name,
                }
            }

            /// Whether it holds only until something that is under way has finished.
            pub fn is_transient(&self) -> bool {
                let persistence = match self {
                    $(Self::$name => Persistence::$persistence,)+
                    Self::Other(_) => Persistence::Lasting,
                };
                persistence == Persistence::Transient
            }
        }
    };
}

reasons! {
    /// The trigger's own weights were edited and are in force, so the rollout has ended.
    Aborted: Lasting [CanaryConfig];
    /// The store lacks the archive; unless it is being uploaded, deploy it again.
    ArchiveMissing: Lasting [Package, Function];
    /// In `status.failures`: a pod stopped before the work that a call left running; raise
    /// `terminationGracePeriod`.
    BackgroundWorkCut: Lasting [FunctionServiceRecord];
    /// The consumer cannot reach the broker; check the broker and its address.
    BrokerUnreachable: Lasting [MessageQueueTrigger];
    /// The build failed or ran out of memory; the Package's `status.buildlog` has the log's end.
    BuildFailed: Lasting [Package, Function];
    /// The build passed `builder.timeoutSeconds`, or its pod did not start in time;
    /// `status.buildlog` has the log's end.
    BuildTimeout: Lasting [Package];
    /// The Package's source is being built.
    Building: Transient [Package, Function];
    /// On `Delivering`: the last call failed, and the status says how.
    CallFailed: Lasting [TimeTrigger, KubernetesWatchTrigger, MessageQueueTrigger];
    /// On `Delivering`: an event waits because its call has not reached the function; see the
    /// message.
    CallNotSent: Lasting [TimeTrigger, KubernetesWatchTrigger, MessageQueueTrigger];
    /// On `Answering`: every call to the revision, or the last five, ended in a 5xx, a crash or a
    /// timeout; read the function's log.
    CallsFailing: Lasting [Function];
    /// Another CanaryConfig has the trigger; wait for it to end, or delete it.
    CanaryConflict: Lasting [CanaryConfig];
    /// On `ConfigDrift`, which is then true: a Secret or ConfigMap has changed since the version
    /// was made, and the version runs with the new content.
    ConfigChanged: Lasting [FunctionVersion, FunctionAlias];
    /// On `ConfigDrift`, which is then false: its Secrets and ConfigMaps are as they were.
    ConfigCurrent: Lasting [FunctionVersion, FunctionAlias];
    /// A ConfigMap that it names does not exist; it recovers when the ConfigMap does.
    ConfigMapNotFound: Lasting [Function];
    /// The consumer is starting, or connecting to the broker.
    Connecting: Transient [MessageQueueTrigger];
    /// Kubernetes cannot start a container of its pods; fix what the message quotes.
    ContainerCannotStart: Lasting [Environment, Function, Package, MessageQueueTrigger, Platform];
    /// A container of its pods keeps exiting; the message has the exit code and the log's last
    /// line.
    ContainerCrashing: Lasting [Environment, Function, Package, MessageQueueTrigger, Platform];
    /// Its spec names an object in another namespace; remove the namespace.
    CrossNamespaceReference: Lasting [Function, Package, KubernetesWatchTrigger];
    /// Its Deployment, Service or HPA is being made, or, on `Exposed`, its Ingress or HTTPRoute.
    Deploying: Transient [Function, HTTPTrigger];
    /// No version has the alias's `packageDigest`, or the version's Package has another; apply the
    /// one that has it.
    DigestUnmatched: Lasting [FunctionVersion, FunctionAlias];
    /// The role that keeps [asynchronous calls and runs](durable.md) is starting.
    DurableStarting: Transient [Platform, Workflow];
    /// The [durable role](durable.md) is disabled or cannot start; fix what the message names.
    DurableUnavailable: Lasting [Platform, Workflow];
    /// On `EnvDrift`, which is then false: its Environment is as it was.
    EnvCurrent: Lasting [FunctionVersion, FunctionAlias];
    /// On `EnvDrift`, which is then true: the Environment has been edited since the version was
    /// made, and the version runs on it as it is now.
    EnvGenerationDrift: Lasting [FunctionVersion, FunctionAlias];
    /// Its Environment has no pod yet; see the Environment.
    EnvironmentFilling: Transient [Function];
    /// Its Environment's spec is invalid; see the Environment.
    EnvironmentInvalid: Lasting [Function, Package];
    /// Its Environment does not exist; it recovers when the Environment does.
    EnvironmentNotFound: Lasting [Function, Package];
    /// Its Environment exists but does not fit its schema, and the pods stay; fix or delete the
    /// Environment.
    EnvironmentUnreadable: Lasting [Function];
    /// A pod could not fetch the code; the message quotes the cause, and for a build
    /// `status.buildlog` has the log's end.
    FetchFailed: Lasting [Function, Package, FunctionServiceRecord];
    /// Its pool has yet to fill; refilling after a claim does not count.
    Filling: Transient [Environment];
    /// A Function that it names does not exist; create it.
    FunctionNotFound: Lasting [
        HTTPTrigger, CanaryConfig, TimeTrigger, KubernetesWatchTrigger, MessageQueueTrigger,
        FunctionVersion, FunctionAlias, FunctionRelease
    ];
    /// A Function that it names is not Ready; see the Function.
    FunctionNotReady: Transient
        [HTTPTrigger, CanaryConfig, TimeTrigger, KubernetesWatchTrigger, MessageQueueTrigger];
    /// On `Exposed`: the cluster does not serve the Gateway API's HTTPRoute; install it.
    GatewayAPIMissing: Lasting [HTTPTrigger];
    /// On `Exposed`: no Gateway has accepted the HTTPRoute; check its `parentRefs`.
    GatewayPending: Lasting [HTTPTrigger];
    /// Its [states](workflows.md) cannot be run; fix the one that the message names.
    GraphInvalid: Lasting [Workflow];
    /// On `Exposed`: no ingress controller has given the Ingress an address; check its class.
    IngressPending: Lasting [HTTPTrigger];
    /// On `Exposed`: a Gateway refuses the HTTPRoute; fix what the message quotes.
    GatewayRefused: Lasting [HTTPTrigger];
    /// The host is [reserved](routing.md#reserving-hosts) for other namespaces; choose another.
    HostReserved: Lasting [HTTPTrigger];
    /// An image of its pods cannot be pulled; check its name and pull secret.
    ImagePullFailed: Lasting [Environment, Function, Package, MessageQueueTrigger, Platform];
    /// On `Exposed`: an annotation for its Ingress or HTTPRoute is not allowed; remove it. On
    /// `RequestAccepted`: `fissile.io/run-at` is not a time; correct it.
    InvalidAnnotation: Lasting [HTTPTrigger, TimeTrigger];
    /// It has no code, or an archive's fields are invalid; fix the field that the message names.
    InvalidArchive: Lasting [Package];
    /// Its own autoscaling settings are invalid; fix what the message names.
    InvalidAutoscaling: Lasting [Function];
    /// `corsConfig` is invalid; fix the field that the message names.
    InvalidCorsConfig: Lasting [HTTPTrigger];
    /// `cron` is not a schedule; correct it.
    InvalidCron: Lasting [TimeTrigger];
    /// `duration` is invalid; give one such as `90s`.
    InvalidDuration: Lasting [CanaryConfig, FunctionRelease];
    /// `oldfunction` must differ from the new function, and be one that the trigger calls.
    InvalidFunctions: Lasting [CanaryConfig];
    /// Its Secret has no usable keys to check [tokens](edge.md#tokens) with; fix the Secret.
    InvalidKeys: Lasting [HTTPTrigger];
    /// Its Secrets and ConfigMaps are too large, or two share a folder; shrink them, or change a
    /// `mountPath`.
    InvalidMounts: Lasting [Function];
    /// Its path is invalid, so the route is not served; correct it.
    InvalidPath: Lasting [HTTPTrigger];
    /// Its pod template breaks [the rules](pools.md#pod-templates); fix the field that the message
    /// names.
    InvalidPodTemplate: Lasting [Environment, Function, MessageQueueTrigger];
    /// A request in its own spec is above its limit; raise the limit.
    InvalidResources: Lasting [Function];
    /// `retry` is invalid; fix the field that the message names.
    InvalidRetry: Lasting [TimeTrigger, MessageQueueTrigger];
    /// On `Exposed`: it names no Gateway; add one to `routeConfig.gateway.parentRefs`.
    InvalidRouteConfig: Lasting [HTTPTrigger];
    /// Its routing annotation has an unknown value; use `service` or `pods`.
    InvalidRouting: Lasting [Function];
    /// Its spec names the operator's own Secret; name another.
    InvalidSecret: Lasting [Environment, Function, Package, HTTPTrigger, MessageQueueTrigger];
    /// `labelselector` has an entry that is not a label; correct it.
    InvalidSelector: Lasting [KubernetesWatchTrigger];
    /// A setting or credential for the broker is invalid; fix the one that the message names.
    InvalidSettings: Lasting [MessageQueueTrigger];
    /// `type` is unknown, ambiguous, or cannot be watched in a namespace; correct it, or install its
    /// CRD.
    InvalidType: Lasting [KubernetesWatchTrigger];
    /// Every weight is 0; raise one.
    InvalidWeights: Lasting [HTTPTrigger];
    /// On `Scheduled`: one of its [windows](warm.md#keep-pods-at-busy-hours) is invalid, and is
    /// ignored; fix what the message names.
    InvalidWindow: Lasting [Function];
    /// It has no keys to check [tokens](edge.md#tokens) with until an administrator adds their URL
    /// to the Platform's `jwksUrls`.
    JwksNotAllowed: Lasting [HTTPTrigger];
    /// The keys to check [tokens](edge.md#tokens) with cannot be fetched; check the URL and its
    /// provider.
    JwksUnavailable: Lasting [HTTPTrigger];
    /// A Secret or ConfigMap lacks a key that a variable needs; it recovers when the key exists.
    KeyNotFound: Lasting [Function];
    /// The keys to check [tokens](edge.md#tokens) with are being fetched.
    KeysPending: Transient [HTTPTrigger];
    /// A Package in its `layers` does not exist, and the last good release serves; it recovers when
    /// the Package does.
    LayerNotFound: Lasting [Function];
    /// Its Package's `requiredLayers` has one that its `layers` lacks, and the last good release
    /// serves; add that layer.
    LayerRequired: Lasting [Function];
    /// Its layers that are `literal` or `files` take over 512 KiB together; give one a `url`.
    LayersTooLarge: Lasting [Function];
    /// The runtime refused the revision's code; fix what the message quotes.
    LoadFailed: Lasting [Function, FunctionServiceRecord];
    /// It waits for a pod to load the new revision.
    Loading: Transient [Function, FunctionAlias, FunctionRelease];
    /// The broker refuses the credentials; correct them in the trigger's Secret.
    LoginRefused: Lasting [MessageQueueTrigger];
    /// Its name would mean two things to a caller; give it another.
    NameConflict: Lasting [FunctionVersion, FunctionAlias];
    /// On `Isolated`: any pod can call the function with no token, because the cluster does not
    /// enforce NetworkPolicies; the message gives the remedy.
    NetworkPolicyNotEnforced: Lasting [HTTPTrigger];
    /// Its source cannot be built yet, because its Environment has no builder; add one.
    NoBuilder: Lasting [Package];
    /// On `Scalable`: the CPU target is a share of a request, and there is none; set
    /// `resources.requests.cpu`.
    NoCPURequest: Lasting [Function];
    /// On `Scalable`: the memory target is a share of a request, and there is none; set
    /// `resources.requests.memory`.
    NoMemoryRequest: Lasting [Function];
    /// On `Scalable`: the HPA gets no metrics; check the cluster's metrics server.
    NoMetrics: Lasting [Function];
    /// A version cannot be made of a `url` that has no checksum; give `checksum.sum`.
    NotPinned: Lasting [FunctionVersion, Function];
    /// The runtime ran out of memory; raise its memory limit.
    OOMKilled: Lasting [Function, FunctionServiceRecord];
    /// Its Package does not exist; it recovers when the Package does.
    PackageNotFound: Lasting [Function];
    /// Its Package, or that Package's pull secret, cannot be used; see the Package.
    PackageNotReady: Lasting [Function];
    /// Its Package exists but does not fit its schema, and the pods stay; fix or delete the
    /// Package.
    PackageUnreadable: Lasting [Function];
    /// It has found its code, and is noting that in its status.
    Pinning: Transient [FunctionVersion];
    /// A pod did not become ready in time; describe the pod.
    PodNotReady: Lasting [Environment, Function, FunctionServiceRecord];
    /// A quota or admission refuses its pods; fix what the API server's message names.
    PodRefused: Lasting [Environment, Function, Package, MessageQueueTrigger, Platform];
    /// Calls are moving to the new function, step by step.
    Progressing: Transient [CanaryConfig, FunctionRelease];
    /// It waits for its first pods.
    Provisioning: Transient [Function];
    /// On `Delivering`: a message cannot be published to the response or error topic; fix what the
    /// message names.
    PublishFailed: Lasting [MessageQueueTrigger];
    /// Its build waits for others in the namespace to end.
    Queued: Transient [Package];
    /// A quota or admission refuses an object that the operator writes for it; fix what the API
    /// server's message names.
    Refused: Lasting [
        Environment, Function, Package, HTTPTrigger, MessageQueueTrigger, Platform, FunctionAlias,
        FunctionRelease
    ];
    /// Another release has the calls of one of its functions; remove the function from one of them.
    ReleaseConflict: Lasting [FunctionRelease];
    /// On `RequestAccepted`: the time in `fissile.io/run-at` is too old to start a run, as after a
    /// restore; set the present time to ask for one.
    RequestExpired: Lasting [TimeTrigger];
    /// On `RequestAccepted`: the run that `fissile.io/run-at` asks for waits for its time, or for
    /// another run to end.
    RequestWaiting: Transient [TimeTrigger];
    /// On `Delivering`: a call has failed, and is tried again after a delay. A watch lists such
    /// events in `status.checkpoint.held`.
    Retrying: Lasting [TimeTrigger, KubernetesWatchTrigger, MessageQueueTrigger];
    /// Too many calls to the new function failed, so calls went back to the old one; fix the new
    /// function.
    RolledBack: Lasting [CanaryConfig, FunctionRelease];
    /// The pool of a new template is filling, or the routers are taking up new settings.
    Rolling: Transient [Environment, Platform];
    /// Another route holds a method of its host and path; choose another host or path.
    RouteConflict: Lasting [HTTPTrigger];
    /// On `Exposed`: the route is not served, so nothing leads to it; see `RouteAdmitted`.
    RouteNotAdmitted: Lasting [HTTPTrigger];
    /// On `Unshadowed`: a route in another namespace gets the calls to some of its paths; give it a
    /// host of its own.
    RouteShadowed: Lasting [HTTPTrigger];
    /// The routers have yet to learn of it.
    RoutersPending: Transient
        [Function, HTTPTrigger, FunctionServiceRecord, FunctionAlias, FunctionRelease];
    /// On `Accepted`: it has not started; the message says why.
    RunRefused: Lasting [WorkflowRun];
    /// The runtime exited while loading the revision, or after; fix the cause that the message
    /// quotes.
    RuntimeExited: Lasting [Function, FunctionServiceRecord];
    /// A Secret that it names does not exist; it recovers when the Secret does.
    SecretNotFound: Lasting [Function, Package, HTTPTrigger, MessageQueueTrigger];
    /// Its ServiceAccount does not exist or is not opted in; run the commands in the message.
    ServiceAccountNotAllowed: Lasting [KubernetesWatchTrigger];
    /// This kind is only read as a ServiceAccount, and the spec names none; run the commands in the
    /// message.
    ServiceAccountRequired: Lasting [KubernetesWatchTrigger];
    /// The revision did not load in time; make it load faster, or raise `SpecializationTimeout`.
    SpecializationTimeout: Lasting [Function, FunctionServiceRecord];
    /// The archive store is starting.
    StoreStarting: Transient [Package, Function, Platform];
    /// The archive store is disabled or cannot start, so no source can be built; fix what the
    /// Platform's `StoreReady` names.
    StoreUnavailable: Lasting [Package, Function, Platform];
    /// The broker refuses the subscription; fix what the message quotes.
    SubscriptionRefused: Lasting [MessageQueueTrigger];
    /// The topic does not exist; create it.
    TopicNotFound: Lasting [MessageQueueTrigger];
    /// Its HTTPTrigger does not exist; create it.
    TriggerNotFound: Lasting [CanaryConfig];
    /// In `status.failures`: a router could not connect to a pod, which was retired; if it recurs,
    /// check the network.
    Unreachable: Lasting [FunctionServiceRecord];
    /// Its Function has no revision yet; see the Function.
    Unresolved: Lasting [FunctionServiceRecord];
    /// In `status.failures`: a call passed its deadline and never returned, so its pod was retired;
    /// look for a hang in the code.
    Unresponsive: Lasting [FunctionServiceRecord];
    /// No node can take its pods; fix what the scheduler's message names.
    Unschedulable: Lasting [Environment, Function, Package, MessageQueueTrigger, Platform];
    /// It needs something that Fissile lacks, so it has no effect and a route is not served; remove
    /// what the message names.
    Unsupported: Lasting [TimeTrigger, KubernetesWatchTrigger, MessageQueueTrigger];
    /// On `FieldsSupported`: the fields that the message lists are stored, but have no effect; they
    /// can be removed.
    UnsupportedFields: Lasting [Environment, Function, Package, HTTPTrigger, MessageQueueTrigger];
    /// Old pods serve until one has loaded the new revision.
    Updating: Transient [Function];
    /// The build could not store its result; `status.buildlog` has the log's end.
    UploadFailed: Lasting [Package];
    /// A version that is to get the calls does not load, so those that had them go on serving; fix
    /// what the message quotes.
    VersionFailed: Lasting [FunctionAlias, FunctionRelease];
    /// The function has no such version or alias; create it.
    VersionNotFound: Lasting [
        FunctionAlias, FunctionRelease, HTTPTrigger, CanaryConfig, TimeTrigger,
        KubernetesWatchTrigger, MessageQueueTrigger
    ];
    /// The new function has had fewer calls than `minsamples`.
    WaitingForSamples: Transient [CanaryConfig, FunctionRelease];
    /// The watch on the API server failed; fix what the message quotes.
    WatchFailed: Lasting [KubernetesWatchTrigger];
    /// Its ServiceAccount may not list and watch the kind; run the commands in the message.
    WatchForbidden: Lasting [KubernetesWatchTrigger];
    /// The Workflow that it names does not exist; create it.
    WorkflowNotFound: Lasting [HTTPTrigger, TimeTrigger, KubernetesWatchTrigger, MessageQueueTrigger];
}

impl Reason {
    pub fn of(condition: &Condition) -> Self {
        Self::parse(&condition.reason)
    }

    /// Whether the fault is in the object's own spec.
    pub fn is_invalid(&self) -> bool {
        matches!(
            self,
            Self::CrossNamespaceReference
                | Self::InvalidAnnotation
                | Self::InvalidArchive
                | Self::InvalidAutoscaling
                | Self::InvalidCorsConfig
                | Self::InvalidCron
                | Self::InvalidDuration
                | Self::InvalidFunctions
                | Self::InvalidKeys
                | Self::InvalidMounts
                | Self::InvalidPath
                | Self::InvalidPodTemplate
                | Self::InvalidResources
                | Self::InvalidRetry
                | Self::InvalidRouteConfig
                | Self::InvalidRouting
                | Self::InvalidSecret
                | Self::InvalidSelector
                | Self::InvalidSettings
                | Self::InvalidType
                | Self::InvalidWeights
                | Self::InvalidWindow
        )
    }
}

/// The empty string, which a status that omits its reason reads as.
impl Default for Reason {
    fn default() -> Self {
        Self::Other(String::new())
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

impl From<String> for Reason {
    fn from(name: String) -> Self {
        Self::parse(&name)
    }
}

impl From<Reason> for String {
    fn from(reason: Reason) -> Self {
        reason.as_str().to_owned()
    }
}

/// Any string: a list of choices would make the API server refuse another version's reasons.
impl JsonSchema for Reason {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        String::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        String::json_schema(generator)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_known_reason_travels_as_its_name() {
        for Entry { name, .. } in CATALOG {
            let reason: Reason = from_value(json!(name)).unwrap();
            assert!(!matches!(reason, Reason::Other(_)), "{name}");
            assert_eq!(json!(reason), json!(name));
        }
    }

    #[test]
    fn an_unknown_reason_is_kept_as_it_came() {
        for name in ["Evicted", "building", "two words", "Other", ""] {
            let reason: Reason = from_value(json!(name)).unwrap();
            assert_eq!(json!(reason), json!(name));
            assert!(!reason.is_transient(), "{name}");
        }
    }

    #[test]
    fn every_reason_named_invalid_blames_the_spec() {
        for Entry { name, .. } in CATALOG {
            let expected = name.starts_with("Invalid") || *name == "CrossNamespaceReference";
            assert_eq!(Reason::parse(name).is_invalid(), expected, "{name}");
        }
    }
}
