//! The comparison of a CPU, or of a set of them, with `CPUS{..}`.

use std::ops::RangeInclusive;

#[derive(Clone, Debug)]
pub(crate) struct CpuTest {
    /// Sorted, and no two overlap.
    ranges: Vec<RangeInclusive<u32>>,
    /// `&`, `==` or `!=`.
    relation: &'static str,
}

impl CpuTest {
    pub(super) fn new(listed: &[RangeInclusive<u32>], relation: &'static str) -> Option<CpuTest> {
        let mut listed = listed.to_vec();
        listed.sort_by_key(|range| *range.start());
        let mut ranges: Vec<RangeInclusive<u32>> = Vec::new();
        for range in listed {
            match ranges.last_mut() {
                Some(last) if range.start() <= last.end() => {
                    *last = *last.start()..=*last.end().max(range.end())
                }
                _ => ranges.push(range),
            }
        }
        matches!(relation, "&" | "==" | "!=").then_some(CpuTest { ranges, relation })
    }

    /// `cpus` are in rising order.
    pub(super) fn passes(&self, mut cpus: impl Iterator<Item = u32>) -> bool {
        if self.relation == "&" {
            return cpus.any(|cpu| self.ranges.iter().any(|range| range.contains(&cpu)));
        }
        cpus.eq(self.ranges.iter().cloned().flatten()) == (self.relation == "==")
    }
}
