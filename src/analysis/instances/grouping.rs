//! How instances are put into the rows of a table.

use crate::Result;
use crate::base::faults::invalid;

/// The rows in which an analysis adds up its instances. The default is the analysis's own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(in crate::analysis) struct Grouping {
    pub(in crate::analysis) keys: Vec<String>,
    pub(in crate::analysis) period: Option<u64>,
}

/// What rows can be told apart by.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::analysis) enum By {
    Task,
    Process,
    Cpu,
    Stack,
    Caller,
    /// One of the analysis's own keys, by its position.
    Own(usize),
}

impl Grouping {
    pub(super) fn period(&self) -> Result<Option<u64>> {
        self.period.map(checked_period).transpose()
    }

    /// The keys among those that an analysis offers.
    pub(super) fn keys(&self, usual: &[&str], offered: &[(&str, By)]) -> Result<Vec<By>> {
        let given = Vec::from_iter(self.keys.iter().map(String::as_str));
        let mut keys = Vec::new();
        for wanted in if given.is_empty() { usual } else { &given } {
            let Some(&(_, key)) = offered.iter().find(|(name, _)| name == wanted) else {
                let names = Vec::from_iter(offered.iter().map(|(name, _)| *name)).join(", ");
                return Err(invalid(format!(
                    "this cannot be grouped by `{wanted}`, only by {names}"
                )));
            };
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        Ok(keys)
    }
}

pub(in crate::analysis) fn checked_period(period: u64) -> Result<u64> {
    if period == 0 {
        return Err(invalid("the period of a series cannot be 0"));
    }
    Ok(period)
}

/// Cuts a time where one period of a series ends and the next begins. Even an empty time has one piece.
#[inline]
pub(in crate::analysis) fn pieces(
    start: u64,
    end: u64,
    period: Option<u64>,
) -> impl Iterator<Item = (u64, u64)> {
    let mut next = Some(start);
    std::iter::from_fn(move || {
        let start = next?;
        let border = period.map_or(end, |period| {
            (start - start % period).saturating_add(period)
        });
        next = (border < end).then_some(border);
        Some((start, border.min(end)))
    })
}
