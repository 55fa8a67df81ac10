//! The step that makes stack records the call chains of the events before them.

use super::columns::Batch;
use super::select::StackRecords;
use crate::format::Catalog;
use crate::format::kernel::StoredFrames;

/// Selection has flagged the records that belong to an event. Those of the batch's last event may
/// be in the batches that are `following`.
pub(super) fn attach_stacks<'b, 't: 'b>(
    batch: &mut Batch<'t>,
    following: impl Iterator<Item = &'b Batch<'t>>,
    catalog: &Catalog,
    stack_records: StackRecords,
) {
    let add_record = |frames: &mut StoredFrames, batch: &Batch<'_>, row: usize| {
        let format = catalog.by_id(batch.rows.records[row].format_id);
        frames.add(batch.callers(row, &format.description));
    };
    let mut frames = StoredFrames::default();
    let mut owner = None;
    // A batch without details has no flagged record.
    let first_row = if batch.rows.details.is_empty() {
        batch.len().saturating_sub(1)
    } else {
        0
    };
    for row in first_row..batch.len() {
        if !batch.is_attached(row) {
            give_frames(batch, owner.replace(row), &mut frames);
        } else if owner.is_some() {
            add_record(&mut frames, batch, row);
        }
    }
    let later_rows = following.flat_map(|later| (0..later.len()).map(move |row| (later, row)));
    for (later, row) in later_rows.take_while(|(later, row)| later.is_attached(*row)) {
        add_record(&mut frames, later, row);
    }
    give_frames(batch, owner, &mut frames);

    if stack_records == StackRecords::Attached && !batch.rows.details.is_empty() {
        let kept: Vec<_> = batch
            .rows
            .details
            .iter()
            .map(|details| !details.is_attached)
            .collect();
        batch.rows.retain(|row, _| kept[row]);
    }
}

/// Empties `frames`. An event that has frames of its own keeps those.
#[inline]
fn give_frames(batch: &mut Batch<'_>, owner: Option<usize>, frames: &mut StoredFrames) {
    let callers = frames.callers();
    if let Some(row) = owner
        && !callers.is_empty()
        && batch.given_callers(row).is_empty()
    {
        let kernel_frames = batch.add_bytes(callers.kernel);
        let user_frames = batch.add_bytes(callers.user);
        let details = batch.details_mut(row);
        details.kernel_frames = kernel_frames;
        details.user_frames = user_frames;
        details.process = callers.process;
        details.frame_encoding = callers.encoding;
    }
    frames.clear();
}
