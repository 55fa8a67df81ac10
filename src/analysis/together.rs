//! Makes one analysis of several, which then share a pass. None of them may narrow the scan.

use crate::{Analysis, Event, Loss, Result, Slice};

pub(super) struct Both<A, B>(pub(super) A, pub(super) B);

impl<'t, A: Analysis<'t>, B: Analysis<'t>> Analysis<'t> for Both<A, B> {
    type State = (A::State, B::State);
    type Output = (A::Output, B::Output);

    fn start(&self, slice: &Slice) -> Self::State {
        (self.0.start(slice), self.1.start(slice))
    }

    #[inline(always)]
    fn observe(&self, state: &mut Self::State, event: &Event<'t>) -> Result<()> {
        self.0.observe(&mut state.0, event)?;
        self.1.observe(&mut state.1, event)
    }

    fn append(&self, earlier: &mut Self::State, later: Self::State) -> Result<()> {
        self.0.append(&mut earlier.0, later.0)?;
        self.1.append(&mut earlier.1, later.1)
    }

    fn finish(&self, state: Self::State, losses: &[Loss<'t>]) -> Result<Self::Output> {
        Ok((
            self.0.finish(state.0, losses)?,
            self.1.finish(state.1, losses)?,
        ))
    }
}

/// An analysis that is run only if there is one, with a function of its output.
pub(super) struct Optional<A, Then>(pub(super) Option<A>, pub(super) Then);

impl<'t, A: Analysis<'t>, Then: Fn(A::Output) -> Output + Sync, Output> Analysis<'t>
    for Optional<A, Then>
{
    type State = Option<A::State>;
    type Output = Option<Output>;

    fn start(&self, slice: &Slice) -> Self::State {
        Some(self.0.as_ref()?.start(slice))
    }

    #[inline(always)]
    fn observe(&self, state: &mut Self::State, event: &Event<'t>) -> Result<()> {
        match (&self.0, state) {
            (Some(analysis), Some(state)) => analysis.observe(state, event),
            _ => Ok(()),
        }
    }

    fn append(&self, earlier: &mut Self::State, later: Self::State) -> Result<()> {
        match (&self.0, earlier, later) {
            (Some(analysis), Some(earlier), Some(later)) => analysis.append(earlier, later),
            _ => Ok(()),
        }
    }

    fn finish(&self, state: Self::State, losses: &[Loss<'t>]) -> Result<Self::Output> {
        let output = self
            .0
            .as_ref()
            .zip(state)
            .map(|(analysis, state)| analysis.finish(state, losses));
        Ok(output.transpose()?.map(&self.1))
    }
}
