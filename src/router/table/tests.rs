use super::*;

/// `spec` is "METHOD HOST/PATH", with `*` after a prefix. The function is named after the route's
/// age.
fn route(age: i64, spec: &'static str) -> Route {
    let (method, address) = spec.split_once(' ').unwrap();
    let (host, path) = address.split_at(address.find('/').unwrap());
    let (path, prefix) = path
        .strip_suffix('*')
        .map_or((path, false), |path| (path, true));
    Route {
        is_async: false,
        host: host.into(),
        path: path.into(),
        pattern: PathPattern::parse(path, prefix).unwrap(),
        keep_prefix: false,
        methods: vec![method],
        seniority: (age, String::new(), String::new()),
        split: Split::all_to(Key::new("", &age.to_string())),
        shift: None,
        cors: None,
        guard: None,
        record_deadline: None,
    }
}

/// Adds the route with a claim whose order is its age.
fn add(table: &mut Table, namespace: &str, spec: &str, mut route: Route) {
    route.seniority.1 = namespace.into();
    let claim = Claim {
        host: route.host.clone(),
        path: route.path.clone(),
        prefix: route.is_prefix(),
        methods: vec![route.methods[0].into()],
        order: route.seniority.0,
        since: None,
    };
    table.set(&Key::new(namespace, spec), Some(route), vec![claim]);
}

fn table(specs: &[&'static str]) -> Table {
    let mut table = Table::default();
    for (age, spec) in (0..).zip(specs) {
        add(&mut table, "", spec, route(age, spec));
    }
    table
}

fn winner(table: &Table, host: &str, path: &str) -> Option<i64> {
    table
        .find(host, "GET", &RequestPath::new(path))
        .ok()
        .map(|route| route.seniority.0)
}

#[test]
fn precedence_is_host_then_exactness_then_length_then_age() {
    let table = table(&[
        "GET /a*",
        "GET /a/b*",
        "GET /a/{x}/c",
        "GET /a/b/c",
        "GET h/a*",
        "GET /{x}.txt",
    ]);
    let hostless = ["/a", "/a/x", "/a/b/x", "/a/b/c", "/ab", "/n.txt"]
        .map(|path| winner(&table, "other", path));
    assert_eq!(
        hostless,
        [Some(0), Some(0), Some(1), Some(2), None, Some(5)]
    );
    assert_eq!(winner(&table, "h", "/a/b/c"), Some(4));
}

#[test]
fn a_host_matches_on_any_port_unless_it_names_one() {
    let table = table(&["GET /a", "GET h/a", "GET h:81/a", "GET [::1]/a"]);
    let winners =
        ["h:80", "h.", "h:81", "other:81", "[::1]:80", ""].map(|host| winner(&table, host, "/a"));
    assert_eq!(winners, [1, 1, 2, 0, 3, 0].map(Some));
}

#[test]
fn a_newer_route_takes_another_namespaces_calls_only_by_naming_their_host() {
    let mut table = table(&["GET /a*"]);
    for spec in ["GET h/a/b", "GET /a/b*", "GET /{any:.*}"] {
        add(&mut table, "other", spec, route(9, spec));
    }
    let winners = [("h", "/a/b"), ("h", "/a/c"), ("i", "/a/b"), ("i", "/c")]
        .map(|it| winner(&table, it.0, it.1));
    assert_eq!(winners, [9, 0, 0, 9].map(Some));
}

#[test]
fn naming_the_routers_own_address_takes_no_call_from_an_earlier_route() {
    for (spec, expected) in [
        ("GET router.fissile-system/pay", 0),
        ("GET router.fissile-system.svc.cluster.local:80/pay", 0),
        ("GET 10.0.0.1/pay", 0),
        ("GET [fd00::1]/pay", 0),
        ("GET router.example.com/pay", 9),
    ] {
        let mut table = table(&["GET /pay"]);
        let newer = route(9, spec);
        let host = newer.host.clone();
        add(&mut table, "other", spec, newer);
        assert_eq!(winner(&table, &host, "/pay"), Some(expected), "{spec}");
    }
}

#[test]
fn head_goes_where_get_does_unless_an_equal_route_lists_it() {
    let table = table(&["GET /a/b", "HEAD /a*", "GET /c", "HEAD /c", "POST /d"]);
    let head = |path| {
        table
            .find("", "HEAD", &RequestPath::new(path))
            .ok()
            .map(|route| route.seniority.0)
    };
    assert_eq!(
        ["/a/b", "/a/x", "/c", "/d"].map(head),
        [Some(0), Some(1), Some(3), None]
    );
}

#[test]
fn an_encoded_slash_ends_no_segment_and_is_no_way_round_a_token() {
    let mut table = table(&["GET /u/a/b", "GET /u/{name}", "GET /app*"]);
    let guard = Guard::new("uid".into(), "ns", &Default::default());
    add(
        &mut table,
        "",
        "admin",
        Route {
            guard: Some(guard.into()),
            ..route(3, "GET /app/admin*")
        },
    );
    let paths = [
        "/u/a%2Fb",
        "/u%2Fa",
        "/app/x%2Fy",
        "/app/admin%2Fusers",
        "/app/admin/x%2Fy",
    ];
    assert_eq!(
        paths.map(|path| winner(&table, "", path)),
        [Some(1), None, Some(2), None, Some(3)]
    );
}

proptest::proptest! {
    #[test]
    fn the_index_finds_what_a_scan_of_every_route_would(
        specs in proptest::collection::btree_set(r"GET h?(/(a|b|ab|\{x\})){1,3}/?\*?", 1..8),
        host in "h?",
        path in "(/(a|b|ab|)){1,4}",
    ) {
        let specs = specs.into_iter().filter(|spec| spec.matches('{').count() < 2);
        let specs: Vec<&'static str> = specs.map(|spec| &*spec.leak()).collect();
        let matches = |route: &Route| {
            let end = match (route.is_prefix(), route.path.ends_with('/')) {
                (false, _) => "$",
                (true, false) => "(/|$)",
                (true, true) => "",
            };
            let pattern = route.path.replace("{x}", "[^/]+");
            let regex = regex::Regex::new(&format!("^{pattern}{end}")).unwrap();
            (route.host.is_empty() || route.host == host) && regex.is_match(&path)
        };
        let scanned = (0..)
            .zip(&specs)
            .map(|(age, spec)| route(age, spec))
            .filter(matches)
            .collect::<Vec<_>>();
        let best = scanned
            .iter()
            .min_by_key(|route| (route.host.is_empty(), route.rank("GET")));
        let expected = best.map(|route| route.seniority.0);
        assert_eq!(winner(&table(&specs), &host, &path), expected);
    }
}

#[test]
fn a_prefix_with_a_slash_needs_the_slash() {
    let table = table(&["GET /a/*"]);
    assert_eq!(
        ["/a", "/a/", "/a/b"].map(|path| winner(&table, "", path)),
        [None, Some(0), Some(0)]
    );
}

#[test]
fn a_wrong_method_falls_through_and_then_names_the_right_ones() {
    let mut table = table(&["POST /a", "GET /a*"]);
    assert_eq!(winner(&table, "", "/a"), Some(1));
    assert_eq!(
        table.find("", "PUT", &RequestPath::new("/a")).unwrap_err(),
        Miss::Method(vec!["GET", "HEAD", "POST"])
    );
    table.set(&Key::new("", "GET /a*"), None, Vec::new());
    table.set(&Key::new("", "POST /a"), None, Vec::new());
    assert!(table.routes.is_empty() && table.holdings.is_empty());
}

#[test]
fn rewriting_strips_the_prefix_however_it_was_encoded_and_keeps_the_rest() {
    assert_eq!(route(0, "GET /a/{x}").rewrite("/a/b"), "/");
    assert_eq!(
        ["/api", "/api/x%2Fy", "/%61pi/x"].map(|raw| route(0, "GET /api*").rewrite(raw)),
        ["/", "/x%2Fy", "/x"]
    );
    assert_eq!(route(0, "GET /api/*").rewrite("/api/x"), "/x");
    assert_eq!(
        Route {
            keep_prefix: true,
            ..route(0, "GET /api*")
        }
        .rewrite("/api/x"),
        "/api/x"
    );
}

#[test]
fn a_route_for_the_root_has_its_whole_host_and_no_other() {
    let table = table(&["GET shop.test/*", "GET shop.test/api*", "GET /other*"]);
    for path in ["/", "/readyz", "/a/b", "//a", "/other"] {
        assert!(
            table.has_root_route("shop.test:8080", "GET", path),
            "{path}"
        );
        let route = table.find("shop.test", "GET", &RequestPath::new(path));
        assert_eq!(route.unwrap().rewrite(path), path);
    }
    assert!(!table.has_root_route("shop.test", "GET", "/api/x"));
    assert!(!table.has_root_route("router", "GET", "/"));
}

#[test]
fn any_method_includes_those_that_have_no_name_in_the_api() {
    let spec = serde_json::json!({"functionref": {"name": "f"}, "prefix": "/a", "methods": ["*"]});
    let trigger: HTTPTrigger = crate::support::testing::object("a", spec);
    let mut table = Table::default();
    table.set(
        &Key::of(&trigger.metadata),
        Route::of(&trigger),
        trigger.claims(),
    );
    for method in ["GET", "DELETE", "OPTIONS", "PROPFIND"] {
        assert!(
            table.find("", method, &RequestPath::new("/a/b")).is_ok(),
            "{method}"
        );
    }
}
