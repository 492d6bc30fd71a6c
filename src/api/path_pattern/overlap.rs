//! Whether two patterns match the same paths.

use std::collections::HashSet;

use regex_automata::{
    Anchored, MatchKind,
    hybrid::{
        LazyStateID,
        dfa::{Cache, DFA},
    },
    util::start,
};

use super::pattern::PathPattern;

/// Two patterns are compared through at most this many pairs of states. Ordinary templates need
/// under a hundred.
const MAX_STATES: usize = 4096;

/// How many of one pattern's paths another matches too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Overlap {
    None,
    Part,
    Whole,
}

impl PathPattern {
    /// Patterns that are too intricate to compare count as overlapping in part.
    pub fn shared_with(&self, other: &Self) -> Overlap {
        match (self, other) {
            (Self::Exact(path), _) | (Self::Prefix(path), Self::Prefix(_))
                if other.matches(path) =>
            {
                Overlap::Whole
            }
            (_, Self::Exact(path)) | (Self::Prefix(_), Self::Prefix(path))
                if self.matches(path) =>
            {
                Overlap::Part
            }
            (Self::Exact(_), _) | (_, Self::Exact(_)) | (Self::Prefix(_), Self::Prefix(_)) => {
                Overlap::None
            }
            _ => compare(self, other).unwrap_or(Overlap::Part),
        }
    }

    /// A regular expression that matches each of its paths from start to end.
    fn whole_path_regex(&self) -> String {
        match self {
            Self::Exact(path) => format!("^{}$", regex::escape(path)),
            Self::Prefix(path) if path.ends_with('/') => format!("^{}.*$", regex::escape(path)),
            Self::Prefix(path) => format!("^{}(?:/.*)?$", regex::escape(path)),
            Self::Template(template) if template.prefix => {
                format!("{}.*$", template.regex.as_str())
            }
            Self::Template(template) => template.regex.as_str().to_owned(),
        }
    }
}

/// Its methods give `None` once it has outgrown its memory.
struct Automaton {
    dfa: DFA,
    cache: Cache,
}

impl Automaton {
    fn new(pattern: &PathPattern) -> Option<Self> {
        // Clearing the cache would change what the states that have been seen stand for.
        let config = DFA::config()
            .match_kind(MatchKind::All)
            .minimum_cache_clear_count(Some(0));
        let dfa = DFA::builder()
            .configure(config)
            .build(&pattern.whole_path_regex())
            .ok()?;
        Some(Self {
            cache: dfa.create_cache(),
            dfa,
        })
    }

    fn start(&mut self) -> Option<LazyStateID> {
        self.dfa
            .start_state(
                &mut self.cache,
                &start::Config::new().anchored(Anchored::Yes),
            )
            .ok()
    }

    fn next(&mut self, state: LazyStateID, byte: u8) -> Option<LazyStateID> {
        self.dfa.next_state(&mut self.cache, state, byte).ok()
    }

    fn accepts(&mut self, state: LazyStateID) -> Option<bool> {
        Some(
            self.dfa
                .next_eoi_state(&mut self.cache, state)
                .ok()?
                .is_match(),
        )
    }
}

/// Runs both over every path at once. Line feeds are left out, so that `{rest:.*}` counts as
/// matching everything.
fn compare(own: &PathPattern, other: &PathPattern) -> Option<Overlap> {
    let mut own = Automaton::new(own)?;
    let mut other = Automaton::new(other)?;
    let mut unvisited = vec![(own.start()?, other.start()?)];
    let mut seen = HashSet::new();
    let mut some_are_shared = false;
    let mut some_are_not = false;
    while let Some((here, there)) = unvisited.pop() {
        if own.accepts(here)? {
            let is_shared = other.accepts(there)?;
            some_are_shared |= is_shared;
            some_are_not |= !is_shared;
        }
        if (some_are_shared && some_are_not) || seen.len() > MAX_STATES {
            return Some(Overlap::Part);
        }
        for byte in (0..=u8::MAX).filter(|byte| *byte != b'\n') {
            let next = own.next(here, byte)?;
            if next.is_dead() {
                continue;
            }
            let pair = (next, other.next(there, byte)?);
            if seen.insert(pair) {
                unvisited.push(pair);
            }
        }
    }
    Some(if some_are_shared {
        Overlap::Whole
    } else {
        Overlap::None
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A prefix has `>` after it.
    fn pattern(text: &str) -> PathPattern {
        PathPattern::parse(text.trim_end_matches('>'), text.ends_with('>')).unwrap()
    }

    #[test]
    fn templates_are_compared_by_what_they_match() {
        for (own, other, expected) in [
            ("/u/7", "/u/{id}", Overlap::Whole),
            ("/u/{id}", "/u/7", Overlap::Part),
            ("/u/{id:[0-9]+}", "/u/{name}", Overlap::Whole),
            ("/u/{name}", "/u/{id:[0-9]+}", Overlap::Part),
            ("/u/{id:[0-9]+}", "/u/{name:[a-z]+}", Overlap::None),
            ("/u/{id}/posts", "/u/{id}/likes", Overlap::None),
            ("/{team}/posts", "/u/{tab}", Overlap::Part),
            ("/api>", "/{any:.*}", Overlap::Whole),
            ("/api>", "/{one}", Overlap::Part),
            ("/api>", "/{one}>", Overlap::Whole),
            ("/api/{v}/x", "/api>", Overlap::Whole),
            ("/apis/{v}", "/api>", Overlap::None),
            ("/a>", "/a/>", Overlap::Part),
            ("/a/>", "/a>", Overlap::Whole),
        ] {
            assert_eq!(
                pattern(own).shared_with(&pattern(other)),
                expected,
                "{own} with {other}"
            );
        }
    }

    #[test]
    fn a_pattern_with_countless_states_is_given_up_on() {
        let intricate = pattern("/{x:[ab]*a[ab]{20}}");
        assert_eq!(
            intricate.shared_with(&pattern("/{y:[ab]*c}")),
            Overlap::Part
        );
    }

    #[test]
    fn the_answer_agrees_with_trying_every_short_path() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut paths = vec![String::new()];
        for _ in 0..4 {
            let longer = paths
                .iter()
                .flat_map(|path| ["/", "/a", "/b", "/z"].map(|end| format!("{path}{end}")));
            paths = longer
                .chain(paths.clone())
                .collect::<HashSet<_>>()
                .into_iter()
                .collect();
        }
        let mut draw = || {
            let first = rng.choice(["/a", "/b", "/{x}", "/{x:a|b}"]).unwrap();
            let second = rng.choice(["", "/", "/a", "/{y}", "/{y:.*}"]).unwrap();
            format!("{first}{second}{}", rng.choice(["", ">"]).unwrap())
        };
        for _ in 0..150 {
            let texts = [draw(), draw()];
            let [own, other] = texts.each_ref().map(|text| pattern(text));
            let shared: HashSet<_> = paths
                .iter()
                .filter(|it| own.matches(it))
                .map(|it| other.matches(it))
                .collect();
            let expected = match (shared.contains(&true), shared.contains(&false)) {
                (false, _) => Overlap::None,
                (true, true) => Overlap::Part,
                (true, false) => Overlap::Whole,
            };
            assert_eq!(own.shared_with(&other), expected, "{texts:?}");
        }
    }
}
