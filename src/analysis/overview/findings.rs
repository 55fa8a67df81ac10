//! Finds the culprit of each suspect, and makes one finding of those with one cause.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::suspects::Suspect;
use crate::analysis::explain::{Explanation, Target};
use crate::analysis::occupancy::{length, overlap};
use crate::{ErrorKind, Result, Scan};

const MOST_FINDINGS: usize = 12;
/// So many paths are followed at most, each in a part of the trace that is a few times as long as itself.
const MOST_PATHS: usize = 24;
const MOST_INVERSION_PATHS: usize = 8;
/// A path is followed through this much of a longer time.
const LONGEST_PATH: u64 = 1_000_000_000;

pub(super) struct Finding<'t> {
    pub(super) suspect: Suspect,
    pub(super) culprit: String,
    path: Option<Explanation<'t>>,
    /// How many other suspects have the same cause.
    pub(super) related: u64,
}

impl Finding<'_> {
    /// Whether the suspect's worst case is a part of this one's, or the other way round.
    fn overlaps(&self, other: &Suspect) -> bool {
        let (own, Some(task)) = (&self.suspect, other.task) else {
            return false;
        };
        let is_involved = own.task.is_some_and(|own| own.pid == task.pid)
            || self
                .path
                .as_ref()
                .is_some_and(|path| path.involves(task.pid));
        let shorter = length(&own.times).min(length(&other.times));
        own.machine == other.machine
            && is_involved
            && length(&overlap(&own.times, &other.times)) > shorter / 2
    }

    /// A task may well be to blame for a lock, for memory and for a busy CPU, which are three causes.
    fn has_cause_of(&self, other: &Finding<'_>) -> bool {
        let subject = &self.suspect.subject;
        let is_same = match (self.suspect.kind, other.suspect.kind) {
            ("contended_lock", "contended_lock") | ("growing_memory", "growing_memory") => {
                *subject == other.suspect.subject
            }
            ("contended_lock", _) => other
                .path
                .as_ref()
                .is_some_and(|path| path.waits_for(subject)),
            ("growing_memory", _) | (_, "contended_lock" | "growing_memory") => false,
            _ => self.culprit == other.culprit,
        };
        is_same && self.suspect.machine == other.suspect.machine
    }
}

/// The findings, the weightiest first.
pub(super) fn findings<'t>(
    mut suspects: Vec<Suspect>,
    source: &Scan<'t>,
) -> Result<Vec<Finding<'t>>> {
    suspects.sort_by_cached_key(|suspect| {
        (
            Reverse(suspect.weight),
            suspect.times.start,
            suspect.detail.clone(),
        )
    });
    let mut findings = Vec::<Finding<'t>>::new();
    let (mut paths_left, mut inversions_left) = (MOST_PATHS, MOST_INVERSION_PATHS);
    for suspect in suspects {
        if let Some(earlier) = findings
            .iter_mut()
            .find(|earlier| earlier.overlaps(&suspect))
        {
            earlier.related += 1;
            continue;
        }
        let left = if suspect.kind == "inversion" {
            &mut inversions_left
        } else {
            &mut paths_left
        };
        if suspect.culprit.is_none() {
            let Some(fewer) = left.checked_sub(1) else {
                continue;
            };
            *left = fewer;
        }
        let Some(finding) = examine(suspect, source)? else {
            continue;
        };
        match findings
            .iter_mut()
            .find(|earlier| earlier.has_cause_of(&finding))
        {
            Some(earlier) => earlier.related += 1,
            None => findings.push(finding),
        }
        if findings.len() == MOST_FINDINGS {
            break;
        }
    }
    Ok(findings)
}

/// `None` for what has turned out to be no inversion.
fn examine<'t>(mut suspect: Suspect, source: &Scan<'t>) -> Result<Option<Finding<'t>>> {
    let (Some(task), None) = (suspect.task, &suspect.culprit) else {
        suspect.detail.push('.');
        let culprit = suspect.culprit.clone().unwrap_or_default();
        return Ok(Some(Finding {
            suspect,
            culprit,
            path: None,
            related: 0,
        }));
    };
    let times = suspect
        .times
        .start
        .max(suspect.times.end.saturating_sub(LONGEST_PATH))..suspect.times.end;
    let path = match Explanation::follow_quietly(
        source,
        Target::of(task, times.clone()),
        length(&times),
    ) {
        // Markers need no scheduling events.
        Err(error) if [ErrorKind::Unsupported, ErrorKind::Invalid].contains(&error.kind()) => None,
        path => Some(path?),
    };
    let mut culprits = path.as_ref().map(Explanation::culprits).unwrap_or_default();
    let inverter = path.as_ref().and_then(Explanation::inverter);
    if suspect.kind == "inversion" {
        let Some(inverter) = inverter else {
            return Ok(None);
        };
        culprits.retain(|(culprit, _)| culprit.pid() == inverter.pid());
    }
    // Threads of one name are one culprit.
    let mut times = HashMap::<&str, u64>::default();
    for (culprit, time) in &culprits {
        let usual_time = if culprit.pid() == Some(task.pid) {
            suspect.usual_time
        } else {
            0
        };
        *times.entry(culprit.name()).or_default() += time.saturating_sub(usual_time);
    }
    let worst = culprits
        .iter()
        .rev()
        .max_by_key(|(culprit, _)| times[culprit.name()]);
    suspect.detail.push('.');
    if let Some((path, (culprit, _))) = path.as_ref().zip(worst) {
        suspect.detail = format!("{} {}", suspect.detail, path.sentence_about(culprit));
    }
    let culprit = worst
        .map_or("unknown", |(culprit, _)| culprit.name())
        .to_owned();
    Ok(Some(Finding {
        suspect,
        culprit,
        path,
        related: 0,
    }))
}
