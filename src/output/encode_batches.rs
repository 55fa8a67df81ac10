//! Has a scan's batches encoded on any number of threads, and committed one CPU after another.

use crate::base::executor::Executor;
use crate::{Batches, EventBatch, Result, Scan};

/// At this size a worker leaves the rest of its part to the thread that commits, so that memory stays
/// bounded.
const LARGEST_PART: usize = 16 << 20;

/// Turns batches into output, which it holds until that is committed. Workers get clones.
pub(crate) trait BatchEncoder<'t>: Clone + Send {
    fn add_batch(&mut self, batch: EventBatch<'t>) -> Result<()>;

    /// The bytes that it holds.
    fn held_bytes(&self) -> usize;

    /// Finishes what a worker can, before a commit.
    fn end_part(&mut self) {}
}

/// Returns whether the batches go on.
fn encode_some<'t>(batches: &mut Batches<'t>, encoder: &mut impl BatchEncoder<'t>) -> Result<bool> {
    let mut encode = || {
        for batch in batches.by_ref() {
            encoder.add_batch(batch?)?;
            if encoder.held_bytes() >= LARGEST_PART {
                return Ok(true);
            }
        }
        Ok(false)
    };
    let goes_on = encode();
    encoder.end_part();
    goes_on
}

/// `commit` takes all that an encoder holds. An error comes after all that was before it.
pub(crate) fn encode_batches<'t: 'env, 'env, E: BatchEncoder<'t> + 'env>(
    scan: &Scan<'t>,
    executor: &Executor<'env>,
    blank: E,
    commit: &mut dyn FnMut(&mut E) -> Result<()>,
) -> Result<()> {
    let mut parts = scan.batches_in_parts();
    let mut jobs = executor.queue();
    let mut spare = Vec::new();
    loop {
        while !jobs.is_full()
            && let Some(part) = parts.next()
        {
            let mut encoder = spare.pop().unwrap_or_else(|| blank.clone());
            jobs.push(move || {
                let mut batches = part.start();
                (encode_some(&mut batches, &mut encoder), batches, encoder)
            });
        }
        let Some((mut goes_on, mut batches, mut encoder)) = jobs.pop() else {
            return scan.close();
        };
        commit(&mut encoder)?;
        while matches!(goes_on, Ok(true)) {
            goes_on = encode_some(&mut batches, &mut encoder);
            commit(&mut encoder)?;
        }
        scan.log_damage(batches.take_damage());
        goes_on?;
        spare.push(encoder);
    }
}
