//! Where each field of a struct comes from, for the events of one format.

use std::any::type_name;
use std::sync::OnceLock;

use serde::de::{self, Deserialize, DeserializeSeed, IntoDeserializer, Visitor};

use super::cell::{Cell, Fault, Origin};
use super::trial::TrialCell;
use crate::base::error::{Error, ErrorKind, Result};
use crate::format::Format;
use crate::read::event::Event;

pub(super) struct Plan<'t> {
    pub(super) format: &'t Format,
    /// As the struct lists them, aliases included.
    names: &'static [&'static str],
    columns: Vec<Column<'t>>,
    /// Giving the values in order is fastest. But only by name can a field take an alias or a default.
    is_by_name: bool,
}

struct Column<'t> {
    name: &'static str,
    /// `None` if the format has nothing of that name.
    origin: Option<Origin<'t>>,
    /// Text that the row borrows, and that is not in the event as it is.
    made: OnceLock<String>,
}

impl<'t> Plan<'t> {
    /// Fills a `T` with made-up values, which shows what it asks of each field.
    pub(super) fn new<'r, T: Deserialize<'r>>(format: &'t Format) -> Result<Plan<'t>> {
        let mut names = None;
        _ = T::deserialize(NameFinder(&mut names));
        let Some(names) = names else {
            return Err(Error::invalid(format!(
                "`{}` is not a struct with named fields and nothing flattened",
                type_name::<T>()
            )));
        };
        let column = |&name: &&'static str| Column {
            name,
            origin: Origin::named(name, format),
            made: OnceLock::new(),
        };
        let mut plan = Plan {
            format,
            names,
            columns: names.iter().map(column).collect(),
            is_by_name: false,
        };
        let mut taken = 0;
        let in_order = T::deserialize(Trial {
            plan: &plan,
            taken: &mut taken,
        })
        .map(drop);
        if in_order.is_ok() && taken == names.len() {
            return Ok(plan);
        }
        plan.is_by_name = true;
        match T::deserialize(Trial {
            plan: &plan,
            taken: &mut taken,
        }) {
            // A type of the caller's own may refuse a made-up value.
            Ok(_) | Err(Fault::Custom(_)) => Ok(plan),
            Err(fault) => Err(plan.explain(fault)),
        }
    }

    pub(super) fn needs_task_names(&self) -> bool {
        self.columns
            .iter()
            .any(|column| matches!(column.origin, Some(Origin::TaskName)))
    }

    #[inline]
    pub(super) fn read<'r, T: Deserialize<'r>>(
        &'r mut self,
        event: &'r Event<'t>,
        sequence: u64,
    ) -> Result<T> {
        for column in &mut self.columns {
            column.made.take();
        }
        let plan = &*self;
        T::deserialize(Row {
            plan,
            event,
            sequence,
        })
        .map_err(|fault| event.locate(plan.explain(fault)))
    }

    #[cold]
    fn explain(&self, fault: Fault) -> Error {
        match fault {
            Fault::Missing(name) => self.format.description.missing_field(name),
            Fault::Failed(error) => error,
            Fault::WrongType(message) => Error::new(
                ErrorKind::WrongType,
                format!("`{}`: {message}", self.format),
            ),
            Fault::Custom(message) => Error::invalid(format!("`{}`: {message}", self.format)),
        }
    }

    /// Hands the struct its fields, each as `cell` makes it.
    #[inline(always)]
    fn visit<'p, 'r, V: Visitor<'r>, D: de::Deserializer<'r, Error = Fault>>(
        &'p self,
        visitor: V,
        cell: impl FnMut(&'p Column<'t>) -> D,
    ) -> Result<V::Value, Fault> {
        let fields = Fields {
            columns: self.columns.iter(),
            value: None,
            cell,
        };
        if self.is_by_name {
            visitor.visit_map(fields)
        } else {
            visitor.visit_seq(fields)
        }
    }
}

struct Fields<'p, 't, F> {
    columns: std::slice::Iter<'p, Column<'t>>,
    value: Option<&'p Column<'t>>,
    cell: F,
}

impl<'p, 't, 'r, D: de::Deserializer<'r, Error = Fault>, F: FnMut(&'p Column<'t>) -> D>
    de::SeqAccess<'r> for Fields<'p, 't, F>
{
    type Error = Fault;

    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'r>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        match self.columns.next() {
            Some(column) => seed.deserialize((self.cell)(column)).map(Some),
            None => Ok(None),
        }
    }
}

impl<'p, 't, 'r, D: de::Deserializer<'r, Error = Fault>, F: FnMut(&'p Column<'t>) -> D>
    de::MapAccess<'r> for Fields<'p, 't, F>
{
    type Error = Fault;

    fn next_key_seed<S: DeserializeSeed<'r>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Fault> {
        self.value = self.columns.find(|column| column.origin.is_some());
        self.value
            .map(|column| seed.deserialize(column.name.into_deserializer()))
            .transpose()
    }

    fn next_value_seed<S: DeserializeSeed<'r>>(&mut self, seed: S) -> Result<S::Value, Fault> {
        let column = self
            .value
            .ok_or_else(|| Fault::Custom("a value was asked for before its name".into()))?;
        seed.deserialize((self.cell)(column))
    }
}

/// Writes the parts of a deserializer that takes nothing but a struct.
macro_rules! only_structs {
    () => {
        type Error = Fault;

        fn deserialize_any<V: Visitor<'r>>(self, _: V) -> Result<V::Value, Fault> {
            Err(Fault::WrongType("a row must be a struct".into()))
        }

        serde::forward_to_deserialize_any! {
            <V: Visitor<'r>>
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    };
}

struct NameFinder<'n>(&'n mut Option<&'static [&'static str]>);

impl<'r> de::Deserializer<'r> for NameFinder<'_> {
    only_structs!();

    fn deserialize_struct<V: Visitor<'r>>(
        self,
        _: &str,
        names: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        *self.0 = Some(names);
        self.deserialize_any(visitor)
    }
}

struct Trial<'p, 't> {
    plan: &'p Plan<'t>,
    taken: &'p mut usize,
}

impl<'r> de::Deserializer<'r> for Trial<'_, '_> {
    only_structs!();

    fn deserialize_struct<V: Visitor<'r>>(
        self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        self.plan.visit(visitor, |column| {
            *self.taken += 1;
            TrialCell::new(column.name, column.origin)
        })
    }
}

struct Row<'r, 't> {
    plan: &'r Plan<'t>,
    event: &'r Event<'t>,
    sequence: u64,
}

impl<'r> de::Deserializer<'r> for Row<'r, '_> {
    only_structs!();

    #[inline(always)]
    fn deserialize_struct<V: Visitor<'r>>(
        self,
        _: &str,
        names: &[&str],
        visitor: V,
    ) -> Result<V::Value, Fault> {
        let Row {
            plan,
            event,
            sequence,
        } = self;
        if !std::ptr::eq(names, plan.names) && names != plan.names {
            return Err(Fault::WrongType(
                "two types of row have the same name".into(),
            ));
        }
        let payload = event.payload();
        plan.visit(visitor, |column| Cell {
            name: column.name,
            origin: column.origin,
            made: &column.made,
            event,
            payload,
            sequence,
        })
    }
}
