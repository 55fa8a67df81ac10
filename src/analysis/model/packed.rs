//! How the public types in a fact travel between processes.

use serde::{Deserialize, Serialize};

use crate::EventFlags;

#[derive(Serialize, Deserialize)]
#[serde(remote = "EventFlags")]
pub(super) struct Flags(#[serde(getter = "EventFlags::bits")] u8);

impl From<Flags> for EventFlags {
    fn from(flags: Flags) -> EventFlags {
        EventFlags::from_bits_retain(flags.0)
    }
}

pub(super) mod state {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use crate::analysis::model::span::TaskState;

    pub(crate) fn serialize<S: Serializer>(
        state: &Option<TaskState>,
        out: S,
    ) -> Result<S::Ok, S::Error> {
        state.map(|state| state as u8).serialize(out)
    }

    pub(crate) fn deserialize<'d, D: Deserializer<'d>>(
        input: D,
    ) -> Result<Option<TaskState>, D::Error> {
        let number = Option::<u8>::deserialize(input)?;
        Ok(TaskState::ALL
            .iter()
            .copied()
            .find(|&state| Some(state as u8) == number))
    }
}
