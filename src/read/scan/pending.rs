use crate::read::event::Event;
use crate::read::loss::Loss;
use crate::stream::batch::Mark;

/// What a scan has to tell of gaps with its next event.
#[derive(Clone, Default)]
pub(crate) struct PendingGaps<'t> {
    pub(crate) losses: Vec<Loss<'t>>,
    pub(super) losses_begun: Vec<Loss<'t>>,
    /// Whether any CPU has been untraced since the last event.
    pub(super) had_gap: bool,
}

impl<'t> PendingGaps<'t> {
    pub(super) fn note(&mut self, mark: Mark, loss: Loss<'t>) {
        self.had_gap = true;
        match mark {
            Mark::GapBegins => self.losses_begun.push(loss),
            Mark::Loss => self.losses.push(loss),
            Mark::GapEnds => {}
        }
    }

    #[cfg(feature = "serde")]
    pub(super) fn is_empty(&self) -> bool {
        !self.had_gap && self.losses.is_empty() && self.losses_begun.is_empty()
    }

    pub(crate) fn append(&mut self, later: PendingGaps<'t>) {
        self.had_gap |= later.had_gap;
        self.losses.extend(later.losses);
        self.losses_begun.extend(later.losses_begun);
    }

    /// Takes over what an event was to tell.
    #[inline]
    pub(super) fn take_from(&mut self, event: &Event<'t>) {
        if event.follows_gap() {
            self.had_gap = true;
            self.losses.extend_from_slice(event.losses());
            self.losses_begun.extend_from_slice(event.losses_begun());
        }
    }

    /// Replaces what the event tells, and is empty afterwards.
    #[inline]
    pub(super) fn give_to(&mut self, event: &mut Event<'t>) {
        event.follows_gap = std::mem::take(&mut self.had_gap);
        if !self.losses.is_empty() || !self.losses_begun.is_empty() {
            event.swap_losses(&mut self.losses, &mut self.losses_begun);
            self.losses.clear();
            self.losses_begun.clear();
        }
    }
}
