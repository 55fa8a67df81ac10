//! A reference whose lifetime the compiler does not check.

use std::ops::Deref;
use std::ptr::NonNull;

/// Lets a lent event point into a buffer of the scan that lends it, which spares a copy. The type
/// of an event has only the trace's lifetime, so it cannot say that it borrows the scan as well.
///
/// It is neither `Copy` nor `Clone`, and what it gives out borrows it. So the target can be reached
/// only for as long as the `Lent` itself can.
pub(crate) struct Lent<T: ?Sized>(NonNull<T>);

impl<T: ?Sized> Lent<T> {
    /// # Safety
    ///
    /// The result must not be dereferenced after `target` has been changed, moved or dropped.
    #[inline(always)]
    pub(crate) unsafe fn new(target: &T) -> Lent<T> {
        Lent(NonNull::from(target))
    }
}

impl<T: ?Sized> Deref for Lent<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: the caller of `new` has promised that the target is still there.
        unsafe { self.0.as_ref() }
    }
}

// SAFETY: it gives the same access as a `&T`, which is `Send` if `T` is `Sync`.
unsafe impl<T: ?Sized + Sync> Send for Lent<T> {}
// SAFETY: it gives the same access as a `&T`, which is `Sync` if `T` is.
unsafe impl<T: ?Sized + Sync> Sync for Lent<T> {}
