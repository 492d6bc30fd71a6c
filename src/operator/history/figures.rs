//! All functions' figures, within a bound on their memory.

use std::{cmp::Reverse, collections::BTreeMap};

use jiff::Timestamp;

use super::series::{Series, Slot, Window};
use crate::{
    protocol::history::{Detail, Overview, Point, Row, Span},
    support::kubernetes::Key,
};

/// About 20 MB: a whole day of 1,000 versions that are called in every minute.
const MAX_SLOTS: usize = 110_000;
/// An answer must fit in a frame.
const MAX_ROWS: usize = 10_000;
/// It divides the steps of both spans.
const TREND_PARTS: usize = 12;

/// Each version's series, by its name.
type Versions = BTreeMap<String, Series>;
type Functions = BTreeMap<String, Versions>;

pub struct Book {
    since: Timestamp,
    namespaces: BTreeMap<String, Functions>,
    /// For the namespaces that have lost figures to the bound: the time from which theirs are whole.
    whole_since: BTreeMap<String, i64>,
    tidied_minute: i64,
}

fn slots(functions: &Functions) -> usize {
    functions
        .values()
        .flat_map(Versions::values)
        .map(Series::slots)
        .sum()
}

/// `None` if the window has nothing of them.
fn row<'a>(name: &str, all: impl IntoIterator<Item = &'a Series>, window: Window) -> Option<Row> {
    let mut total: Option<Slot> = None;
    let mut trend = vec![(0, 0); TREND_PARTS];
    for (step, slot) in all.into_iter().flat_map(|it| it.within(window)) {
        total.get_or_insert_default().add(slot);
        let (calls, errors) = &mut trend[step * TREND_PARTS / window.steps];
        *calls += slot.tally.calls();
        *errors += slot.tally.errors;
    }
    Some(Row {
        name: name.to_owned(),
        figures: total?.figures(),
        trend,
    })
}

impl Book {
    pub fn new(since: Timestamp) -> Self {
        Self {
            since,
            namespaces: BTreeMap::new(),
            whole_since: BTreeMap::new(),
            tidied_minute: 0,
        }
    }

    pub fn slot(&mut self, function: &Key, version: &str, now: Timestamp) -> &mut Slot {
        let functions = self
            .namespaces
            .entry(function.namespace.clone())
            .or_default();
        let versions = functions.entry(function.name.clone()).or_default();
        versions
            .entry(version.to_owned())
            .or_default()
            .slot(now.as_second())
    }

    pub fn forget(&mut self, function: &Key) {
        if let Some(functions) = self.namespaces.get_mut(&function.namespace) {
            functions.remove(&function.name);
        }
    }

    /// It acts once a minute, which is as often as a series can grow.
    pub fn tidy(&mut self, now: Timestamp) {
        let minute = now.as_second() / 60;
        if std::mem::replace(&mut self.tidied_minute, minute) != minute {
            self.tidy_to(MAX_SLOTS, now);
        }
    }

    /// The namespace that holds the most loses its oldest figures.
    fn tidy_to(&mut self, max_slots: usize, now: Timestamp) {
        let mut sizes = Vec::new();
        for (namespace, functions) in &mut self.namespaces {
            for series in functions.values_mut().flat_map(Versions::values_mut) {
                series.coarsen(now.as_second());
            }
            sizes.push((slots(functions), namespace, functions));
        }
        while sizes.iter().map(|(size, ..)| size).sum::<usize>() > max_slots
            && let Some((size, namespace, functions)) =
                sizes.iter_mut().max_by_key(|(size, ..)| *size)
        {
            let all = || functions.values().flat_map(Versions::values);
            let longest = all().map(Series::slots).max().unwrap_or_default();
            for series in functions.values_mut().flat_map(Versions::values_mut) {
                if series.slots() == longest {
                    let whole = self.whole_since.entry(namespace.clone()).or_default();
                    *whole = series.drop_oldest(now.as_second()).max(*whole);
                }
            }
            *size = slots(functions);
        }
        self.namespaces.retain(|_, functions| {
            functions.retain(|_, versions| {
                versions.retain(|_, series| series.slots() > 0);
                !versions.is_empty()
            });
            !functions.is_empty()
        });
        self.whole_since
            .retain(|it, _| self.namespaces.contains_key(it));
    }

    fn since(&self, namespace: &str) -> Timestamp {
        let whole = self
            .whole_since
            .get(namespace)
            .and_then(|it| Timestamp::from_second(*it).ok());
        self.since.max(whole.unwrap_or(self.since))
    }

    pub fn overview(&self, namespace: &str, span: Span, now: Timestamp) -> Overview {
        let window = Window::of(span, now.as_second());
        let all = self.namespaces.get(namespace).into_iter().flatten();
        let mut functions =
            Vec::from_iter(all.filter_map(|(name, versions)| row(name, versions.values(), window)));
        functions.sort_by_key(|it| Reverse(it.figures.calls));
        functions.truncate(MAX_ROWS);
        Overview {
            since: self.since(namespace),
            functions,
        }
    }

    pub fn detail(&self, function: &Key, span: Span, now: Timestamp) -> Detail {
        let window = Window::of(span, now.as_second());
        let found = self
            .namespaces
            .get(&function.namespace)
            .and_then(|it| it.get(&function.name));
        let mut total = Slot::default();
        let mut steps = vec![Slot::default(); window.steps];
        let mut versions = Vec::new();
        for (version, series) in found.into_iter().flatten() {
            for (step, slot) in series.within(window) {
                total.add(slot);
                steps[step].add(slot);
            }
            versions.extend(row(version, [series], window));
        }
        versions.sort_by_key(|it| Reverse(it.figures.calls));
        versions.truncate(MAX_ROWS);
        let points = (0..).zip(&steps).map(|(step, slot)| Point {
            time: Timestamp::from_second(window.start + step * window.step).unwrap_or_default(),
            figures: slot.figures(),
        });
        Detail {
            since: self.since(&function.namespace),
            total: total.figures(),
            versions,
            points: points.collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(1_800_000_000 + second).unwrap()
    }

    fn call(book: &mut Book, function: &Key, version: &str, now: Timestamp) {
        book.slot(function, version, now)
            .tally
            .count(Duration::from_millis(5), version == "bad");
    }

    #[test]
    fn any_calls_over_days_add_up_in_both_spans_and_take_bounded_room() {
        let function = Key::new("a", "f");
        for seed in 0..10 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut book = Book::new(at(0));
            let mut calls = Vec::new();
            let mut second = 0;
            for _ in 0..1500 {
                second += random.i64(0..40 << seed.min(4));
                let now = at(second);
                let version = ["", "bad"][random.usize(..2)];
                call(&mut book, &function, version, now);
                calls.push((now.as_second(), version));
                book.tidy(now);
                assert!(slots(&book.namespaces["a"]) <= 2 * (60 + 48));
                if random.u8(..20) > 0 {
                    continue;
                }
                for span in [Span::Hour, Span::Day] {
                    let start = Window::of(span, now.as_second()).start;
                    let within = || calls.iter().filter(|(time, _)| *time >= start);
                    let detail = book.detail(&function, span, now);
                    assert_eq!(detail.total.calls, within().count() as u64);
                    assert_eq!(
                        detail.total.errors,
                        within().filter(|it| it.1 == "bad").count() as u64
                    );
                    let by_points: u64 = detail.points.iter().map(|it| it.figures.calls).sum();
                    assert_eq!(by_points, detail.total.calls);
                    assert_eq!(
                        book.overview("a", span, now).functions[0].figures,
                        detail.total
                    );
                    assert!(book.overview("b", span, now).functions.is_empty());
                }
            }
            book.tidy(at(second + 25 * 3600));
            assert!(book.namespaces.is_empty());
        }
    }

    #[test]
    fn the_largest_namespace_loses_its_oldest_figures_and_no_other_does() {
        let mut book = Book::new(at(0));
        for minute in 0..10 {
            call(&mut book, &Key::new("quiet", "f"), "", at(minute * 60));
            for name in 0..50 {
                call(
                    &mut book,
                    &Key::new("busy", &name.to_string()),
                    "",
                    at(minute * 60),
                );
            }
        }
        book.tidy_to(200, at(540));
        let detail = |namespace, name| book.detail(&Key::new(namespace, name), Span::Hour, at(540));
        assert_eq!(detail("quiet", "f").total.calls, 10);
        assert_eq!(detail("busy", "7").total.calls, 3);
        assert_eq!(
            (detail("quiet", "f").since, detail("busy", "7").since),
            (at(0), at(420))
        );
        assert_eq!(detail("busy", "7").points[59].figures.calls, 1);
    }
}
