use std::sync::{Mutex, PoisonError};

use crate::base::error::Error;

const KEPT: usize = 1000;

/// Collects the errors that a scan passes over. See [`Scan::skip_damage`](crate::Scan::skip_damage).
#[derive(Debug, Default)]
pub struct DamageLog(Mutex<(usize, Vec<Error>)>);

impl DamageLog {
    /// An empty log.
    pub fn new() -> DamageLog {
        DamageLog::default()
    }

    /// The number of errors.
    pub fn count(&self) -> usize {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).0
    }

    /// The first thousand of them.
    pub fn errors(&self) -> Vec<Error> {
        self.0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .1
            .clone()
    }

    /// Adds an error, such as one from [`Trace::metadata_damage`](crate::Trace::metadata_damage).
    pub fn add(&self, error: Error) {
        let (count, errors) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *count += 1;
        if *count <= KEPT {
            errors.push(error);
        }
    }

    /// Adds all errors of a log, also those that it has only counted.
    pub(crate) fn append(&self, later: DamageLog) {
        let (more, later) = later.0.into_inner().unwrap_or_else(PoisonError::into_inner);
        let (count, errors) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        *count += more;
        errors.extend(later);
        errors.truncate(KEPT);
    }
}
