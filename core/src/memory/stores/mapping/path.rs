//! A JSON path that keeps its text, since the library's own spelling of `$..a` doesn't parse again.

use std::ops::Deref;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(with = "String", inline))]
#[serde(try_from = "String", into = "String")]
pub struct JsonPath {
    text: String,
    parsed: serde_json_path::JsonPath,
}

impl Default for JsonPath {
    fn default() -> Self {
        Self { text: "$".into(), parsed: Default::default() }
    }
}

impl TryFrom<String> for JsonPath {
    type Error = serde_json_path::ParseError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Ok(Self { parsed: text.parse()?, text })
    }
}

impl From<JsonPath> for String {
    fn from(path: JsonPath) -> Self {
        path.text
    }
}

impl Deref for JsonPath {
    type Target = serde_json_path::JsonPath;

    fn deref(&self) -> &Self::Target {
        &self.parsed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_written_as_it_was_read() {
        let json = r#""$..a[*]""#;
        assert_eq!(
            serde_json::to_string(&serde_json::from_str::<JsonPath>(json).unwrap()).unwrap(),
            json
        );
    }
}
