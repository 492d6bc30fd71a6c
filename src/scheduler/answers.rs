//! Whether a function that has loaded also answers its calls.

/// This many failures in a row show more than bad input, in a function that has answered before.
const STREAK: u32 = 5;

/// How the calls to one revision have ended.
#[derive(Default)]
pub(super) struct Answers {
    any_answered: bool,
    failed_since: u32,
}

impl Answers {
    pub fn note(&mut self, answered: u32, failed: u32) {
        self.any_answered |= answered > 0;
        self.failed_since = if answered > 0 {
            0
        } else {
            self.failed_since.saturating_add(failed)
        };
    }

    pub fn are_failing(&self) -> bool {
        let enough = if self.any_answered { STREAK } else { 1 };
        self.failed_since >= enough
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failing(reports: &[(u32, u32)]) -> bool {
        let mut answers = Answers::default();
        for (answered, failed) in reports {
            answers.note(*answered, *failed);
        }
        answers.are_failing()
    }

    #[test]
    fn it_is_failing_if_it_has_never_answered_or_after_five_failures_in_a_row() {
        assert!(failing(&[(0, 1)]));
        assert!(!failing(&[(0, 9), (1, 9)]));
        assert!(!failing(&[(1, 0), (0, 2), (0, 2)]));
        assert!(failing(&[(1, 0), (0, 2), (0, 3)]));
    }
}
