use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use futures::future::try_join_all;
use http::{Method, Request, Response};
use jiff::Timestamp;
use kube::{Client, client::Body};
use parking_lot::Mutex;
use serde_json::{Value, from_slice, from_value, json};
use tokio::time::Instant;

use super::{PackageController, effect::Effect, slots::BUILDS_PER_NAMESPACE};
use crate::{
    api::{
        Environment, Package,
        archive::{ArchiveId, Payload},
        common::Problem,
        labels,
        reason::Reason,
    },
    engine::{Action, Context, Controller, Step, Write, Writer},
    protocol::build::Report,
    queries::{Presence, testing::Scene},
    support::{
        kubernetes::{Change, Key},
        testing::object,
    },
    workload::pod::merge::merge,
};

/// A cluster that does what steps say, and whose Jobs end when the test says.
struct Cluster {
    scene: Scene,
    controller: Arc<PackageController>,
    objects: Vec<Value>,
    version: u32,
    jobs_made: usize,
}

fn archive(letter: &str) -> ArchiveId {
    ArchiveId::new(&letter.repeat(64), "ns").unwrap()
}

impl Cluster {
    fn new() -> Self {
        let scene = Scene::new();
        let controller = Arc::new(scene.controller(PackageController::new));
        let mut cluster = Self {
            scene,
            controller,
            objects: Vec::new(),
            version: 0,
            jobs_made: 0,
        };
        cluster.put(json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "store", "namespace": "system", "labels": {labels::ROLE: "store"}},
            "status": {"readyReplicas": 1},
        }));
        let spec = json!({"runtime": {"image": "runtime"}, "builder": {"image": "builder"}});
        cluster.put(json!(object::<Environment>("python", spec)));
        cluster
    }

    fn put(&mut self, mut object: Value) {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        if object["metadata"]["uid"].is_null() {
            object["metadata"]["uid"] = self.version.to_string().into();
        }
        self.objects
            .retain(|other| other["metadata"]["uid"] != object["metadata"]["uid"]);
        let kind = object["kind"].as_str().unwrap();
        self.scene
            .shared
            .caches
            .feed(kind, || Change::Applied(object.clone()));
        self.objects.push(object);
    }

    fn edit(&mut self, uid: &str, change: impl FnOnce(&mut Value)) {
        let mut object = self
            .objects
            .iter()
            .find(|object| object["metadata"]["uid"] == uid)
            .unwrap()
            .clone();
        change(&mut object);
        self.put(object);
    }

    fn source(&mut self, name: &str, literal: &str) {
        let mut package: Package = object(
            name,
            json!({"environment": {"name": "python"}, "source": {"literal": literal}}),
        );
        package.metadata.generation = Some(self.version.into());
        self.put(json!(package));
    }

    /// Steps every Package before any action is carried out, as the driver may.
    fn step_all(&self) -> Vec<Action<Effect>> {
        let context = Context::at(Timestamp::UNIX_EPOCH);
        let mut actions = Vec::new();
        for package in self.controller.objects().all() {
            actions.extend(self.controller.step(&package, &context).actions);
        }
        actions
    }

    fn settle(&mut self) {
        for _ in 0..20 {
            let actions = self.step_all();
            if actions.is_empty() {
                return;
            }
            for action in actions {
                self.perform(action);
            }
        }
        panic!("it does not settle");
    }

    fn perform(&mut self, action: Action<Effect>) {
        match action {
            Action::Write(write) | Action::Optional(write) => self.write(write),
            Action::Effect(Effect::Probe(id)) => {
                self.scene.shared.archives.put(&id, Presence::Present)
            }
            Action::Effect(Effect::StartBuild(start)) => {
                let mut creation = Step::default();
                creation.ensure(&self.controller.view.jobs, start.job);
                for action in creation.actions {
                    self.perform(action);
                }
            }
        }
    }

    fn write(&mut self, write: Write) {
        match write {
            Write::Ensure { manifest, .. } => {
                self.jobs_made += usize::from(manifest["kind"] == "Job");
                self.put(manifest);
            }
            Write::Status { target, status, .. } => {
                self.edit(&target.uid, |object| object["status"] = status)
            }
            Write::Patch(target, patch) => self.edit(&target.uid, |object| merge(object, &patch)),
            Write::Delete(target) => {
                let index = self
                    .objects
                    .iter()
                    .position(|object| object["metadata"]["uid"] == *target.uid)
                    .unwrap();
                let gone = self.objects.remove(index);
                let change = || Change::Deleted(from_value(gone["metadata"].clone()).unwrap());
                self.scene.shared.caches.feed(&target.resource.kind, change);
            }
            other => panic!("{other:?}"),
        }
    }

    /// Ends the one Job that runs.
    fn finish(&mut self, result: Result<ArchiveId, Problem>) {
        self.settle();
        let view = &self.controller.view;
        let [job] = &view.jobs.all()[..] else {
            panic!("there is not one Job")
        };
        let report = Report {
            result,
            log: "log".into(),
        };
        let ended = json!({"terminated": {"exitCode": 0, "message": report.render()}});
        let uid = &job.metadata.uid;
        let pod = json!({
            "metadata": {"name": uid, "namespace": "ns", "ownerReferences": [{"uid": uid}]},
            "status": {"containerStatuses": [{"name": "builder", "state": ended}]},
        });
        view.build_pods.put(from_value(pod).unwrap());
        self.settle();
    }

    /// Its `buildstatus`, and the archive that its functions run.
    fn state(&mut self, name: &str) -> (String, Option<ArchiveId>) {
        self.settle();
        let view = &self.controller.view;
        let package = view.packages.get(&Key::new("ns", name)).unwrap();
        let runs = match view.supply.supply(&package).unwrap().payload {
            Some(Payload::Stored(id)) => Some(id),
            Some(other) => panic!("{other:?}"),
            None => None,
        };
        (package.status.as_ref().unwrap().buildstatus.clone(), runs)
    }

    /// A leader's writer, to an API server that creates whatever it is sent.
    fn writer(&self) -> Writer {
        let shared = &self.scene.shared;
        shared
            .term
            .extend(Instant::now() + Duration::from_secs(3600));
        let stored = Stored::default();
        let server = tower::service_fn(move |request| answer_slowly(request, stored.clone()));
        let client = Client::new(server, "system");
        Writer::new(
            client,
            shared.caches.clone(),
            shared.term.clone(),
            &shared.registry,
        )
        .unwrap()
    }
}

/// By name.
type Stored = Arc<Mutex<HashMap<String, Value>>>;

async fn answer_slowly(
    request: Request<Body>,
    stored: Stored,
) -> Result<Response<Body>, Infallible> {
    tokio::time::sleep(Duration::from_millis(10)).await;
    let object = if request.method() == Method::POST {
        let body = request.into_body().collect_bytes().await.unwrap();
        let mut object: Value = from_slice(&body).unwrap();
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        object["metadata"]["uid"] = name.as_str().into();
        object["metadata"]["resourceVersion"] = "1000".into();
        stored.lock().insert(name, object.clone());
        object
    } else {
        // The writer may annotate what it has created.
        let name = request.uri().path().rsplit('/').next().unwrap();
        stored.lock()[name].clone()
    };
    Ok(Response::new(object.to_string().into_bytes().into()))
}

fn failure() -> Result<ArchiveId, Problem> {
    Err(Problem::new(Reason::BuildFailed, "it failed"))
}

#[test]
fn a_revert_is_not_built_again_and_a_failure_leaves_the_build_last_used() {
    let mut cluster = Cluster::new();
    for (source, result) in [("AAAA", "a"), ("BBBB", "b")] {
        cluster.source("p", source);
        cluster.finish(Ok(archive(result)));
        assert_eq!(
            cluster.state("p"),
            ("succeeded".into(), Some(archive(result)))
        );
    }
    cluster.source("p", "AAAA");
    assert_eq!(cluster.state("p"), ("succeeded".into(), Some(archive("a"))));
    assert_eq!(cluster.jobs_made, 2);
    cluster.source("p", "CCCC");
    assert_eq!(cluster.state("p"), ("running".into(), Some(archive("a"))));
    cluster.finish(failure());
    assert_eq!(cluster.state("p"), ("failed".into(), Some(archive("a"))));
    assert!(cluster.controller.view.jobs.all().is_empty());
}

#[test]
fn twins_share_one_build() {
    let mut cluster = Cluster::new();
    for name in ["b", "a", "c"] {
        cluster.source(name, "AAAA");
    }
    cluster.finish(Ok(archive("a")));
    for name in ["a", "b", "c"] {
        assert_eq!(cluster.state(name).1, Some(archive("a")));
    }
    assert_eq!(cluster.jobs_made, 1);
}

#[test]
fn pending_in_the_status_retries_a_failure_but_not_a_success() {
    let mut cluster = Cluster::new();
    cluster.source("p", "AAAA");
    for (result, jobs_made) in [(failure(), 2), (Ok(archive("a")), 2)] {
        cluster.finish(result);
        cluster.edit("p-uid", |package| {
            package["status"] = json!({"buildstatus": "pending"})
        });
        cluster.settle();
        assert_eq!(cluster.jobs_made, jobs_made);
    }
    assert_eq!(cluster.state("p").0, "succeeded");
}

#[test]
fn a_lost_result_is_built_again_once() {
    let mut cluster = Cluster::new();
    cluster.source("p", "AAAA");
    cluster.finish(Ok(archive("a")));
    cluster
        .scene
        .shared
        .archives
        .put(&archive("a"), Presence::Missing);
    assert_eq!(cluster.state("p"), ("running".into(), None));
    cluster.finish(Ok(archive("a")));
    assert_eq!(cluster.state("p").1, Some(archive("a")));
    assert_eq!(cluster.jobs_made, 2);
}

#[test]
fn a_build_cannot_claim_another_namespaces_archive() {
    let mut cluster = Cluster::new();
    cluster.source("p", "AAAA");
    cluster.finish(Ok(ArchiveId::new(&"a".repeat(64), "other").unwrap()));
    assert_eq!(cluster.state("p").1, None);
}

#[test]
fn only_the_last_few_builds_are_kept() {
    let mut cluster = Cluster::new();
    for letter in ["a", "b", "c", "d", "e", "f"] {
        cluster.source("p", &letter.repeat(4));
        cluster.finish(Ok(archive(letter)));
    }
    let PackageController { view, sweeper, .. } = &*cluster.controller;
    assert_eq!(
        sweeper.needed_by(&view.packages.all()[0]),
        ["f", "e", "d", "c"].map(archive)
    );
    assert_eq!(view.config_maps.all().len(), 4);
}

#[tokio::test]
async fn packages_that_arrive_together_keep_to_the_limit_of_builds() {
    let mut cluster = Cluster::new();
    for number in 0..16 {
        cluster.source(&format!("p{number}"), &format!("AA{number:02}"));
    }
    // The first steps make the ConfigMaps of their sources, and the next ask for their Jobs.
    for action in cluster.step_all() {
        cluster.perform(action);
    }
    let writer = cluster.writer();
    let mut starts = Vec::new();
    for action in cluster.step_all() {
        if let Action::Effect(start) = action {
            starts.push(cluster.controller.perform(start, &writer));
        }
    }
    assert_eq!(starts.len(), 16, "each has found a slot free");
    try_join_all(starts).await.unwrap();
    assert_eq!(
        cluster.controller.view.jobs.all().len(),
        BUILDS_PER_NAMESPACE
    );

    let mut running = 0;
    for number in 0..16 {
        match cluster.state(&format!("p{number}")).0.as_str() {
            "running" => running += 1,
            other => assert_eq!(other, "pending"),
        }
    }
    assert_eq!(running, BUILDS_PER_NAMESPACE);
}

#[test]
fn nothing_is_collected_while_a_package_cannot_be_read() {
    let mut cluster = Cluster::new();
    cluster.source("p", "AAAA");
    cluster.finish(Ok(archive("a")));
    let kept = |cluster: &Cluster| cluster.controller.sweeper.referenced().ok();
    assert_eq!(kept(&cluster), Some([archive("a")].into()));
    cluster.edit("p-uid", |package| package["spec"]["buildcmd"] = 7.into());
    assert_eq!(kept(&cluster), None);
    cluster.edit("p-uid", |package| package["spec"]["buildcmd"] = "".into());
    assert_eq!(kept(&cluster), Some([archive("a")].into()));
}

impl Cluster {
    fn layer(&mut self, name: &str, secret: &str) {
        let source = json!({"files": {"requirements.txt": "a"}});
        let spec = json!({
            "environment": {"name": "python"},
            "source": source,
            "layer": true,
            "buildSecret": secret,
        });
        self.put(json!(object::<Package>(name, spec)));
    }

    fn build_of(&mut self, name: &str) -> Option<String> {
        self.settle();
        let package = self.controller.view.packages.get(&Key::new("ns", name));
        package.unwrap().status.clone().unwrap().content_hash
    }

    /// Whether Package `p` would be deleted once the grace period has passed.
    fn is_doomed(&mut self) -> bool {
        self.settle();
        let package = self.controller.view.packages.get(&Key::new("ns", "p"));
        let later = Context::at(Timestamp::UNIX_EPOCH + super::unused::GRACE);
        let actions = self.controller.step(&package.unwrap(), &later).actions;
        matches!(&actions[..], [Action::Write(Write::Delete(target))] if target.uid == "p-uid")
    }

    fn remove(&mut self, kind: &str, uid: &str) {
        let found = self.objects.iter().find(|it| it["metadata"]["uid"] == uid);
        let metadata = found.unwrap()["metadata"].clone();
        let change = || Change::Deleted(from_value(metadata.clone()).unwrap());
        self.scene.shared.caches.feed(kind, change);
    }
}

#[test]
fn a_layer_is_built_once_but_not_with_code_or_another_registrys() {
    let mut cluster = Cluster::new();
    cluster.layer("a", "");
    cluster.layer("b", "");
    cluster.settle();
    let job = json!(*cluster.controller.view.jobs.all()[0]).to_string();
    assert!(job.contains(r#"\"layer\":true"#), "{job}");
    cluster.finish(Ok(archive("a")));
    assert_eq!(cluster.state("b"), ("succeeded".into(), Some(archive("a"))));
    assert_eq!(cluster.jobs_made, 1);

    cluster.layer("private", "settings");
    assert_ne!(cluster.build_of("private"), cluster.build_of("a"));
    cluster.edit("b-uid", |package| package["spec"]["layer"] = false.into());
    assert_ne!(cluster.build_of("b"), cluster.build_of("a"));
}

#[test]
fn a_labelled_layer_goes_when_no_function_or_last_good_release_needs_it() {
    use crate::api::{Function, package::DELETE_WHEN_UNUSED};

    let mut cluster = Cluster::new();
    cluster.layer("p", "");
    cluster.finish(Ok(archive("a")));
    assert!(!cluster.is_doomed());
    cluster.edit("p-uid", |package| {
        package["metadata"]["labels"] = json!({DELETE_WHEN_UNUSED: "true"})
    });
    assert!(cluster.is_doomed());

    for name in ["f", "g"] {
        let spec = json!({"layers": [{"name": "p"}]});
        cluster.put(json!(object::<Function>(name, spec)));
    }
    cluster.remove("Function", "f-uid");
    assert!(!cluster.is_doomed());
    cluster.edit("g-uid", |function| function["spec"]["code"] = 7.into());
    assert!(!cluster.is_doomed(), "an unreadable Function may name it");

    let archives = format!("{},{}", archive("b"), archive("c"));
    let annotations = json!({labels::LAYERS: "other,p", labels::ARCHIVE: archives});
    let release = json!({
        "metadata": {"name": "r", "namespace": "ns", "uid": "r", "annotations": annotations},
    });
    cluster.remove("Function", "g-uid");
    let config_maps = cluster.controller.view.config_maps.clone();
    config_maps.put(from_value(release.clone()).unwrap());
    assert!(!cluster.is_doomed());
    let kept = cluster.controller.sweeper.referenced().unwrap();
    assert_eq!(kept, ["a", "b", "c"].map(archive).into());

    config_maps.feed(Change::Deleted(
        from_value(release["metadata"].clone()).unwrap(),
    ));
    assert!(cluster.is_doomed());
}
