//! How instances are put into the rows of a table.

use crate::Result;
use crate::base::faults::invalid;

/// The rows in which an analysis adds up its instances. The default is the analysis's own.
///
/// ```
/// use tracedat::{BlockRequests, Grouping, Trace};
///
/// let trace = Trace::open("testdata/causes/io.dat")?;
/// let grouping = Grouping::default().by("device").by("task").every(100_000_000);
/// let table = BlockRequests::new(&trace).table_by(&grouping)?;
/// assert_eq!(table.column("start")?, 0);
/// # Ok::<(), tracedat::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Grouping {
    keys: Vec<String>,
    period: Option<u64>,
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
    /// Adds a key, in place of the usual ones: `task`, `process`, `cpu`, `stack`, or one of the analysis's own.
    pub fn by(mut self, key: &str) -> Grouping {
        self.keys.push(key.to_owned());
        self
    }

    /// Makes the table a series in time, with rows for each period of this length in which there is
    /// something. The column `start` has the period's, which is a multiple of its length.
    pub fn every(self, period: u64) -> Grouping {
        Grouping {
            period: Some(period),
            ..self
        }
    }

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
