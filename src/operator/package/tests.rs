use serde_json::{Value, json};

use super::*;
use crate::{
    operator::{hub::Hub, testing::world, wiring},
    protocol::build::Report,
    support::{kubernetes::Change, testing::object},
};

/// A cluster that does what steps say, and whose Jobs end when the test says.
struct Site {
    hub: Hub,
    objects: Vec<Value>,
    version: u32,
    jobs_made: usize,
}

fn archive(letter: &str) -> ArchiveId {
    ArchiveId::new(&letter.repeat(64), "ns").unwrap()
}

impl Site {
    fn new() -> Self {
        let mut site = Self {
            hub: Hub::new(world()).unwrap(),
            objects: Vec::new(),
            version: 0,
            jobs_made: 0,
        };
        let store = json!({"metadata": {"name": "store", "namespace": "system"}, "status": {"readyReplicas": 1}});
        site.hub
            .world
            .home
            .deployments
            .apply(Change::Applied(serde_json::from_value(store).unwrap()));
        let spec = json!({"runtime": {"image": "runtime"}, "builder": {"image": "builder"}});
        site.put(json!(object::<crate::api::Environment>("python", spec)));
        site
    }

    fn put(&mut self, mut object: Value) {
        self.version += 1;
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        if object["metadata"]["uid"].is_null() {
            object["metadata"]["uid"] = self.version.to_string().into();
        }
        self.objects
            .retain(|other| other["metadata"]["uid"] != object["metadata"]["uid"]);
        wiring::feed(
            &self.hub,
            object["kind"].as_str().unwrap(),
            Change::Applied(object.clone()),
        );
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

    fn settle(&mut self) {
        for _ in 0..20 {
            let (world, now) = (&self.hub.world, Timestamp::UNIX_EPOCH);
            let actions: Vec<_> = world
                .packages
                .all()
                .iter()
                .flat_map(|it| PackageMachine::step(it, world, now).actions)
                .collect();
            if actions.is_empty() {
                return;
            }
            actions.into_iter().for_each(|action| self.perform(action));
        }
        panic!("it does not settle");
    }

    fn perform(&mut self, action: Action) {
        match action {
            Action::Ensure { manifest, .. } => {
                self.jobs_made += usize::from(manifest["kind"] == "Job");
                self.put(manifest);
            }
            Action::Status { target, status, .. } => {
                self.edit(&target.uid, |object| object["status"] = status)
            }
            Action::Patch(target, patch) => self.edit(&target.uid, |object| {
                crate::operator::pod::merge::merge(object, &patch)
            }),
            Action::Delete(target) => {
                let index = self
                    .objects
                    .iter()
                    .position(|object| object["metadata"]["uid"] == *target.uid)
                    .unwrap();
                let meta =
                    serde_json::from_value(self.objects.remove(index)["metadata"].take()).unwrap();
                wiring::feed(&self.hub, &target.resource.kind, Change::Deleted(meta));
            }
            Action::Probe(id) => _ = self.hub.world.archives.set(&id, Presence::Present),
            other => panic!("{other:?}"),
        }
    }

    /// Ends the one Job that runs.
    fn finish(&mut self, result: Result<ArchiveId, Problem>) {
        self.settle();
        let [job] = &self.hub.world.jobs.all()[..] else {
            panic!("there is not one Job")
        };
        let ended = json!({"terminated": {"exitCode": 0, "message": Report { result, log: "log".into() }.render()}});
        let pod = json!({
            "metadata": {"name": job.metadata.uid, "namespace": "ns", "ownerReferences": [{"uid": job.metadata.uid}]},
            "status": {"containerStatuses": [{"name": "builder", "state": ended}]},
        });
        self.hub
            .world
            .build_pods
            .apply(Change::Applied(serde_json::from_value(pod).unwrap()));
        self.settle();
    }

    /// Its `buildstatus`, and the archive that its functions run.
    fn state(&mut self, name: &str) -> (String, Option<ArchiveId>) {
        self.settle();
        let package = self.hub.world.packages.get(&Key::new("ns", name)).unwrap();
        let runs = supply(&package, &self.hub.world).unwrap().payload;
        let runs = runs.map(|payload| {
            if let Payload::Stored(id) = payload {
                id
            } else {
                panic!("{payload:?}")
            }
        });
        (package.status.as_ref().unwrap().buildstatus.clone(), runs)
    }
}

fn failure() -> Result<ArchiveId, Problem> {
    Err(Problem::new("BuildFailed", "it failed"))
}

#[test]
fn a_revert_is_not_built_again_and_a_failure_leaves_the_build_last_used() {
    let mut site = Site::new();
    for (source, result) in [("AAAA", "a"), ("BBBB", "b")] {
        site.source("p", source);
        site.finish(Ok(archive(result)));
        assert_eq!(site.state("p"), ("succeeded".into(), Some(archive(result))));
    }
    site.source("p", "AAAA");
    assert_eq!(
        (site.state("p"), site.jobs_made),
        (("succeeded".into(), Some(archive("a"))), 2)
    );
    site.source("p", "CCCC");
    assert_eq!(site.state("p"), ("running".into(), Some(archive("a"))));
    site.finish(failure());
    assert_eq!(site.state("p"), ("failed".into(), Some(archive("a"))));
    assert!(site.hub.world.jobs.all().is_empty());
}

#[test]
fn twins_share_one_build() {
    let mut site = Site::new();
    ["b", "a", "c"]
        .iter()
        .for_each(|name| site.source(name, "AAAA"));
    site.finish(Ok(archive("a")));
    assert_eq!(
        ["a", "b", "c"].map(|name| site.state(name).1),
        [(); 3].map(|()| Some(archive("a")))
    );
    assert_eq!(site.jobs_made, 1);
}

#[test]
fn pending_in_the_status_retries_a_failure_but_not_a_success() {
    let mut site = Site::new();
    site.source("p", "AAAA");
    for (result, jobs_made) in [(failure(), 2), (Ok(archive("a")), 2)] {
        site.finish(result);
        site.edit("p-uid", |package| {
            package["status"] = json!({"buildstatus": "pending"})
        });
        site.settle();
        assert_eq!(site.jobs_made, jobs_made);
    }
    assert_eq!(site.state("p").0, "succeeded");
}

#[test]
fn a_lost_result_is_built_again_once() {
    let mut site = Site::new();
    site.source("p", "AAAA");
    site.finish(Ok(archive("a")));
    site.hub
        .world
        .archives
        .set(&archive("a"), Presence::Missing);
    assert_eq!(site.state("p"), ("running".into(), None));
    site.finish(Ok(archive("a")));
    assert_eq!((site.state("p").1, site.jobs_made), (Some(archive("a")), 2));
}

#[test]
fn a_build_cannot_claim_another_namespaces_archive() {
    let mut site = Site::new();
    site.source("p", "AAAA");
    site.finish(Ok(ArchiveId::new(&"a".repeat(64), "other").unwrap()));
    assert_eq!(site.state("p").1, None);
}

#[test]
fn only_the_last_few_builds_are_kept() {
    let mut site = Site::new();
    for letter in ["a", "b", "c", "d", "e", "f"] {
        site.source("p", &letter.repeat(4));
        site.finish(Ok(archive(letter)));
    }
    let world = &site.hub.world;
    assert_eq!(
        archives(&world.packages.all()[0], world),
        ["f", "e", "d", "c"].map(archive)
    );
    assert_eq!(world.own_config_maps.all().len(), 4);
}

#[test]
fn format_1_of_an_outcome_opens() {
    let report = format!("{{\"Ok\":\"{}.ns\"}}\nthe log", "a".repeat(64));
    let stored = json!({"metadata": {"namespace": "ns"}, "data": {"report": report}});
    let outcome = Outcome::read(serde_json::from_value(stored).unwrap()).unwrap();
    assert_eq!(
        outcome.report,
        Report {
            result: Ok(archive("a")),
            log: "the log".into()
        }
    );
}
