use std::sync::Arc;

use crate::{
    api::{common::Problem, reason::Reason, record::StartKind},
    protocol::{
        fetcher::{Abilities, Assignment, Blob, FetcherReport, PodState},
        layers::{Layer, Primed, Progress, Usage},
    },
    scheduler::{
        Command, PoolPlan,
        effect::Effect,
        testing::{IP, Pods, claim, generic, pool_plan},
    },
};

const READY: Progress = Progress::Ready { memory: 100 << 20 };

fn layered(function: &str, layer: &str) -> PoolPlan {
    let mut plan = pool_plan(function, "1", 5);
    plan.assignment = Arc::new(Assignment {
        layers: vec![Layer {
            id: layer.into(),
            package: layer.into(),
            ..Default::default()
        }],
        ..(*plan.assignment).clone()
    });
    plan
}

fn strings(all: &[&str]) -> Vec<String> {
    all.iter().map(|it| it.to_string()).collect()
}

fn primed(layer: &str, imports: &[&str], progress: Progress) -> Option<Primed> {
    Some(Primed {
        stack: layer.into(),
        imports: strings(imports),
        progress,
    })
}

impl Pods {
    fn with_pool(pods: &[&str]) -> Self {
        let scene = Self::new();
        for pod in pods {
            scene.ledger().pod_seen(generic(pod, "pool"), scene.now);
            scene.says(pod, PodState::Generic, None, &[]);
        }
        scene
    }

    fn says(&self, pod: &str, state: PodState, primed: Option<Primed>, imports: &[&str]) {
        let usage = Usage {
            imports: strings(imports),
            folders: vec![Blob(vec![0b101].into())],
        };
        let report = FetcherReport {
            state,
            primed,
            reads_store: true,
            usage: (!imports.is_empty()).then_some(usage),
            abilities: Abilities {
                layers: true,
                prime: true,
                ..Default::default()
            },
            ..Default::default()
        };
        self.ledger()
            .fetcher_said(&pod.into(), report, IP, self.now);
    }

    /// Does what an Environment's step would, and says what that was.
    fn keep_primed(&self, budget: u32) -> Vec<String> {
        let view = self
            .ledger()
            .priming("env-uid", "pool", budget, 1, self.now);
        let mut done = Vec::new();
        for (pod, order) in view.orders {
            done.push(format!("{pod}: {} {:?}", order.layers[0].id, order.imports));
            self.obey(Command::Prime(pod, order));
        }
        for pod in view.surplus {
            done.push(format!("{pod}: discarded"));
            self.obey(Command::Discard(pod));
        }
        done
    }

    /// Function `f` has loaded on pod `a`, and `e` is primed with what it imported.
    fn after_one_load() -> Self {
        let mut scene = Self::with_pool(&["a", "b", "c", "d", "e"]);
        scene.follow(layered("f", "deps"));
        scene.want("f", 1);
        assert_eq!(scene.assigned(), ["a=f"]);
        scene.says("a", PodState::Loaded(claim("f", "1")), None, &["x", "y"]);
        scene.want("f", 0);
        assert!(scene.keep_primed(2).is_empty(), "the call goes first");
        scene.pass(1000);
        assert_eq!(scene.keep_primed(2), [r#"e: deps ["x", "y"]"#]);
        scene.effects();
        scene
    }

    fn last_start(&self, function: &str) -> (StartKind, String) {
        let view = self.ledger().function(&format!("{function}-uid"), self.now);
        let start = view.unwrap().last_start.unwrap();
        (start.kind, start.not_primed)
    }
}

#[test]
fn a_primed_pod_goes_to_any_function_with_its_layers_and_to_no_other() {
    let scene = Pods::after_one_load();
    scene.says(
        "e",
        PodState::Generic,
        primed("deps", &["x", "y"], READY),
        &[],
    );
    assert!(scene.keep_primed(2).is_empty());
    scene.plan("plain", "1", 5);
    scene.follow(layered("other", "more"));
    scene.follow(layered("twin", "deps"));
    for function in ["twin", "plain", "other"] {
        scene.want(function, 1);
    }
    assert_eq!(scene.assigned(), ["e=twin", "b=plain", "c=other"]);
    scene.says(
        "e",
        PodState::Loaded(claim("twin", "1")),
        primed("deps", &["x", "y"], READY),
        &[],
    );
    assert_eq!(scene.last_start("twin").0, StartKind::Primed);
    assert_eq!(scene.last_start("f").0, StartKind::Generic);
}

#[test]
fn a_pod_that_was_told_to_prime_is_not_generic_even_before_it_answers() {
    let scene = Pods::after_one_load();
    for function in ["p", "q", "r", "s"] {
        scene.plan(function, "1", 5);
        scene.want(function, 1);
    }
    assert_eq!(scene.assigned(), ["b=p", "c=q", "d=r"]);
    scene.want("f", 2);
    assert_eq!(scene.assigned(), ["e=f"], "it need not queue behind s");
}

#[test]
fn an_unprimed_start_is_told_which_folders_the_last_load_read() {
    let scene = Pods::after_one_load();
    scene.want("f", 3);
    let mut hints = Vec::new();
    for effect in scene.effects() {
        if let Effect::Assign(pod, assignment) = effect {
            hints.push((pod.to_string(), assignment.first_folders.clone()));
        }
    }
    let read = vec![Blob(vec![0b101].into())];
    assert_eq!(hints, [("e".into(), Vec::new()), ("b".into(), read)]);
}

#[test]
fn layers_are_placed_before_any_load_and_imports_are_added_later() {
    let scene = Pods::with_pool(&["a", "b"]);
    scene.follow(layered("f", "deps"));
    assert!(scene.keep_primed(0).is_empty());
    assert_eq!(scene.keep_primed(2), ["b: deps []"]);
    scene.says("b", PodState::Generic, primed("deps", &[], READY), &[]);
    scene.says("a", PodState::Loaded(claim("f", "1")), None, &["x"]);
    assert_eq!(scene.keep_primed(2), [r#"b: deps ["x"]"#]);
    assert!(scene.keep_primed(2).is_empty());
}

#[test]
fn the_last_generic_pod_is_not_primed_nor_one_that_cannot_be() {
    let scene = Pods::with_pool(&["a"]);
    scene.follow(layered("f", "deps"));
    assert!(scene.keep_primed(2).is_empty());

    let scene = Pods::new();
    scene.warm(&["a", "b", "c"]);
    scene.follow(layered("f", "deps"));
    assert_eq!(
        scene
            .ledger()
            .priming("env-uid", "pool", 2, 1, scene.now)
            .pods,
        0
    );
}

#[test]
fn an_import_that_fails_ahead_is_left_to_the_load() {
    let scene = Pods::after_one_load();
    let spoiled = Progress::Spoiled {
        import: Some("x".into()),
        placed: true,
        cause: "it starts a thread".into(),
    };
    scene.says(
        "e",
        PodState::Generic,
        primed("deps", &["x", "y"], spoiled),
        &[],
    );
    scene.says("a", PodState::Loaded(claim("f", "1")), None, &["x", "y"]);
    assert_eq!(scene.keep_primed(2), [r#"d: deps ["y"]"#]);
    let status = scene
        .ledger()
        .priming("env-uid", "pool", 2, 1, scene.now)
        .status;
    assert_eq!(
        status[0].problem,
        "x cannot be imported ahead: it starts a thread"
    );
}

#[test]
fn layers_that_cannot_be_placed_are_tried_again_after_a_rest() {
    let mut scene = Pods::after_one_load();
    let spoiled = Progress::Spoiled {
        import: None,
        placed: false,
        cause: "404".into(),
    };
    scene.says(
        "e",
        PodState::Generic,
        primed("deps", &["x", "y"], spoiled),
        &[],
    );
    assert!(scene.keep_primed(2).is_empty());
    scene.pass(20_000);
    assert_eq!(scene.keep_primed(2), [r#"d: deps ["x", "y"]"#]);
}

#[test]
fn a_function_that_declines_gets_another_pod_at_once_and_then_bare_layers() {
    let mut scene = Pods::after_one_load();
    scene.follow(layered("g", "deps"));
    scene.want("g", 1);
    assert_eq!(scene.assigned(), ["e=g"]);
    let declined = PodState::Declined(claim("g", "1"), "it sets TZ".into());
    scene.says("e", declined, primed("deps", &["x", "y"], READY), &[]);
    assert_eq!(scene.assigned(), ["b=g"]);
    scene.says("b", PodState::Loaded(claim("g", "1")), None, &[]);
    scene.want("g", 0);
    assert_eq!(
        scene.last_start("g"),
        (StartKind::Generic, "it sets TZ".into())
    );

    scene.ledger().remove_function("f-uid", scene.now);
    scene.pass(1000);
    assert_eq!(scene.keep_primed(1), ["d: deps []"]);
}

#[test]
fn only_a_plain_load_blames_the_code() {
    let scene = Pods::after_one_load();
    scene.follow(layered("g", "deps"));
    scene.want("g", 1);
    let failed = || PodState::Failed(claim("g", "1"), Problem::new(Reason::LoadFailed, "no"));
    let blamed = || {
        scene
            .ledger()
            .function("g-uid", scene.now)
            .unwrap()
            .load_failure
            .is_some()
    };
    scene.says("e", failed(), primed("deps", &["x", "y"], READY), &[]);
    assert_eq!(scene.assigned(), ["e=g", "b=g"]);
    assert!(!blamed());
    scene.says("b", failed(), None, &[]);
    assert!(blamed());
}

#[test]
fn a_function_whose_limit_is_below_a_primed_pods_memory_gets_a_generic_one() {
    let scene = Pods::after_one_load();
    scene.says(
        "e",
        PodState::Generic,
        primed("deps", &["x", "y"], READY),
        &[],
    );
    let mut plan = layered("small", "deps");
    Arc::make_mut(&mut plan.assignment).memory_limit = Some(100 << 20);
    scene.follow(plan);
    scene.want("small", 1);
    assert_eq!(scene.assigned(), ["b=small"]);
}

#[test]
fn a_pod_goes_with_its_last_function_or_to_make_room_for_better_layers() {
    let scene = Pods::after_one_load();
    scene.ledger().remove_function("f-uid", scene.now);
    assert_eq!(scene.keep_primed(2), ["e: discarded"]);

    let mut scene = Pods::after_one_load();
    scene.follow(layered("g", "more"));
    assert!(
        scene.keep_primed(1).is_empty(),
        "e has only just been primed"
    );
    scene.pass(11_000);
    assert_eq!(scene.keep_primed(1), ["d: more []", "e: discarded"]);
}

#[test]
fn a_new_leader_keeps_a_primed_pod_and_learns_from_it() {
    let mut scene = Pods::with_pool(&["a", "b", "c"]);
    scene.says("a", PodState::Generic, primed("deps", &["x"], READY), &[]);
    assert!(scene.keep_primed(2).is_empty());
    scene.follow(layered("f", "deps"));
    scene.want("f", 1);
    assert_eq!(scene.assigned(), ["a=f"]);
    scene.pass(1000);
    assert_eq!(scene.keep_primed(2), [r#"c: deps ["x"]"#]);
}

#[test]
fn a_pod_of_another_namespace_teaches_nothing() {
    let scene = Pods::with_pool(&["a", "b"]);
    scene.follow(layered("f", "deps"));
    let mut stranger = generic("s", "pool");
    stranger.key.namespace = "other".into();
    scene.ledger().pod_seen(stranger, scene.now);
    scene.says(
        "s",
        PodState::Generic,
        primed("deps", &["evil"], READY),
        &[],
    );
    assert_eq!(scene.keep_primed(2), ["b: deps []"]);
}

#[test]
fn a_primed_pod_that_is_lost_to_its_node_ends_no_priming() {
    let scene = Pods::after_one_load();
    let exited = Progress::Spoiled {
        import: None,
        placed: true,
        cause: "the runtime exited".into(),
    };
    let lose = |pod| {
        scene.says(
            pod,
            PodState::Generic,
            primed("deps", &["x", "y"], exited.clone()),
            &[],
        )
    };
    lose("e");
    assert_eq!(scene.keep_primed(2), [r#"d: deps ["x", "y"]"#]);
    lose("d");
    assert_eq!(scene.keep_primed(2), [r#"c: deps ["x", "y"]"#]);
    lose("c");
    scene.ledger().pod_seen(generic("z", "pool"), scene.now);
    scene.says("z", PodState::Generic, None, &[]);
    assert_eq!(
        scene.keep_primed(2),
        ["b: deps []"],
        "three in a row are no chance"
    );
}

#[test]
fn a_revision_that_fails_only_on_primed_pods_gets_two_of_them() {
    let scene = Pods::with_pool(&["a", "b", "c", "p", "q", "r"]);
    let imported = || primed("deps", &["x"], READY);
    scene.follow(layered("f", "deps"));
    for pod in ["p", "q", "r"] {
        scene.says(pod, PodState::Generic, imported(), &[]);
    }
    let failed = || PodState::Failed(claim("f", "1"), Problem::new(Reason::LoadFailed, "no"));
    for (pods, first, second) in [(1, "p", "a"), (2, "q", "b")] {
        scene.want("f", pods);
        scene.says(first, failed(), imported(), &[]);
        scene.says(second, PodState::Loaded(claim("f", "1")), None, &[]);
    }
    scene.want("f", 3);
    assert_eq!(scene.assigned(), ["p=f", "a=f", "q=f", "b=f", "c=f"]);
}

#[test]
fn a_fetcher_that_knows_no_layers_gets_no_function_with_some() {
    let scene = Pods::new();
    scene.warm(&["old"]);
    scene.follow(layered("f", "deps"));
    scene.want("f", 1);
    assert!(scene.assigned().is_empty());
}

#[test]
fn with_no_budget_a_pod_goes_at_once() {
    let scene = Pods::after_one_load();
    assert_eq!(scene.keep_primed(0), ["e: discarded"]);
}
