//! Lets `oomreport` read a record that serde_json has parsed.

use oomreport::{Json, Timestamp, Victim};
use serde_json::Value;

#[derive(Clone, Copy)]
struct Parsed<'a>(&'a Value);

impl Json for Parsed<'_> {
    fn member(&self, key: &str) -> Option<Self> {
        self.0.get(key).filter(|value| !value.is_null()).map(Self)
    }

    fn is_object(&self) -> bool {
        self.0.is_object()
    }

    fn items(&self) -> Option<impl Iterator<Item = Self>> {
        Some(self.0.as_array()?.iter().map(Self))
    }

    fn number(&self) -> Option<u64> {
        self.0.as_u64()
    }

    fn text(&self) -> Option<&str> {
        self.0.as_str()
    }

    fn flag(&self) -> Option<bool> {
        self.0.as_bool()
    }

    fn time(&self) -> Option<Timestamp> {
        Timestamp::from_unix_us(self.text()?.parse::<jiff::Timestamp>().ok()?.as_microsecond())
    }
}

pub fn read(object: &Value) -> Result<Victim, String> {
    Victim::read_json(&Parsed(object)).map_err(|key| format!("a damaged record (see its {key})"))
}
