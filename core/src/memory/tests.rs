use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::testing::seeded;

const NOW: u64 = 1_800_000_000;

fn keys(ids: &[u8]) -> Keys {
    let key = |id: &u8| format!("k{id}:{}", hex::encode([*id; 32]));
    Keys::parse(Some(&ids.iter().map(key).collect::<Vec<_>>().join(","))).unwrap()
}

fn settings(json: Value) -> MemorySettings {
    serde_json::from_value(json).unwrap()
}

fn signed(settings: &MemorySettings, fields: Fields) -> Record {
    let mut record = Record { id: "id".into(), fields, tags: Vec::new() };
    let writers = BTreeSet::from([Writer::user("ana")]);
    record
        .tags
        .push(Notary::new(&keys(&[1]), settings, "acme", "notes", NOW).sign(&record, &writers));
    record
}

fn rejection(settings: &MemorySettings, record: Record, now: u64) -> Option<Rejection> {
    Notary::new(&keys(&[2, 1]), settings, "acme", "notes", now).verify(record).err().map(|it| it.1)
}

fn passes(record: Record) -> bool {
    rejection(&MemorySettings::default(), record, NOW).is_none()
}

fn object(json: &str) -> Fields {
    serde_json::from_str(json).unwrap()
}

/// Few names and texts, so that different records come close to one another.
fn any_fields() -> impl Strategy<Value = Fields> {
    let map =
        |inner| prop::collection::btree_map("[ab]{0,2}", inner, 0..4).prop_map(Fields::from_iter);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        (-3..3).prop_map(Value::from),
        prop::num::f64::NORMAL.prop_map(Value::from),
        "[ab1é]{0,2}".prop_map(Value::from),
    ];
    map(leaf
        .prop_recursive(3, 12, 3, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
                map(inner).prop_map(Value::from)
            ]
        })
        .boxed())
}

/// What a store may do to numbers.
fn respell(value: &mut Value, drift: i64) {
    match value {
        Value::Number(number) => match (number.as_i64(), number.as_f64().unwrap()) {
            (Some(-3..3), float) => *value = float.into(),
            (None, float) if float.fract() != 0.0 || float.abs() > 1e14 => {
                *value = f64::from_bits(float.to_bits().wrapping_add_signed(drift)).into()
            }
            _ => {}
        },
        Value::Array(items) => items.iter_mut().for_each(|item| respell(item, drift)),
        Value::Object(fields) => fields.values_mut().for_each(|item| respell(item, drift)),
        _ => {}
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_honest_record_is_lost(fields in any_fields(), drift in -4..=4_i64) {
        let mut record = signed(&MemorySettings::default(), fields);
        record.fields.values_mut().for_each(|value| respell(value, drift));
        prop_assert!(passes(serde_json::from_str(&json!(record).to_string()).unwrap()));
    }

    #[test]
    fn no_edited_stripped_or_mixed_record_passes(first in any_fields(), second in any_fields()) {
        let versions = [&first, &second].map(|it| signed(&MemorySettings::default(), it.clone()));
        let tags: Vec<String> = versions.iter().flat_map(|it| it.tags.clone()).collect();
        let mut forgeries = vec![first.clone().into_iter().chain(second.clone()).collect::<Fields>()];
        for name in first.keys() {
            let (mut stripped, mut edited) = (first.clone(), first.clone());
            stripped.remove(name);
            edited[name] = json!([first[name]]);
            forgeries.extend([stripped, edited]);
        }
        for fields in forgeries.into_iter().filter(|it| *it != first && *it != second) {
            let forged = Record { id: "id".into(), fields, tags: tags.clone() };
            prop_assert!(!passes(forged));
        }
    }

    #[test]
    fn no_forged_or_cut_tag_passes(fields in any_fields(), at: prop::sample::Index, letter in "[!-~]") {
        let record = signed(&MemorySettings::default(), fields);
        let (start, end) = record.tags[0].split_at(at.index(record.tags[0].len()));
        let rest = end.get(1..).unwrap();
        for tag in [start.into(), format!("{start}{letter}{rest}"), format!("{start}{rest}"), format!("{start}{letter}{end}")] {
            let is_same = tag == record.tags[0];
            let forged = Record { tags: vec![tag], ..record.clone() };
            prop_assert_eq!(passes(forged), is_same);
        }
    }
}

#[test]
fn a_record_passes_only_where_it_was_written() {
    let (ours, theirs) = (MemorySettings::default(), settings(json!({"store": "other"})));
    let record = signed(&ours, object(r#"{"text": "a"}"#));
    assert!(!passes(Record { id: "di".into(), ..record.clone() }));
    for (settings, tenant, collection) in [
        (&theirs, "acme", "notes"),
        (&ours, "", "notes"),
        (&ours, "acme", "note"),
        (&ours, "acmen", "otes"),
    ] {
        assert!(
            Notary::new(&keys(&[1]), settings, tenant, collection, NOW)
                .verify(record.clone())
                .is_err()
        );
    }
    let aliased = settings(json!({"aliases": {"latest": "notes"}}));
    assert!(Notary::new(&keys(&[1]), &aliased, "acme", "latest", NOW).verify(record).is_ok());
}

#[test]
fn a_number_may_be_respelt_but_not_changed() {
    for (written, read, expected) in [
        ("1", "1.0", true),
        ("-0.0", "0", true),
        ("0.3", "0.30000000000000004", true),
        ("0.3", "0.3000000000001", false),
        ("9007199254740990", "9007199254740991", false),
        ("9007199254740993", "9007199254740992", false),
        ("1", "\"1\"", false),
        ("0", "5e-324", false),
        ("100", "99.99999999999999", false),
    ] {
        let [written, read] = [written, read].map(|it| object(&format!(r#"{{"n": {it}}}"#)));
        let record = Record { fields: read.clone(), ..signed(&MemorySettings::default(), written) };
        assert_eq!(passes(record), expected, "{read:?}");
    }
}

#[test]
fn each_rejection_has_its_reason() {
    let brief = settings(json!({"lifetime_seconds": 60}));
    let record = signed(&brief, Fields::new());
    assert_eq!(rejection(&brief, record.clone(), NOW + 59), None);
    assert_eq!(
        rejection(&MemorySettings::default(), record.clone(), NOW + 60),
        Some(Rejection::Expired)
    );
    assert_eq!(
        rejection(&settings(json!({"revoked_writers": ["ana"]})), record.clone(), NOW),
        Some(Rejection::Revoked)
    );
    assert_eq!(rejection(&brief, Record::default(), NOW), Some(Rejection::Unsigned));
    let retired = Notary::new(&keys(&[2]), &brief, "acme", "notes", NOW).verify(record);
    assert_eq!(retired.unwrap_err().1, Rejection::UnknownKey);
}

#[test]
fn a_fault_in_the_keys_is_named_and_never_quoted() {
    let good = "ab".repeat(32);
    for (text, problem) in [
        (" ".into(), "is not set"),
        (good.clone(), "no id"),
        ("a:abab".into(), "shorter"),
        (format!("a:{good}x"), "not hex"),
        (format!("a.b:{good}"), "its id"),
        (format!("a:{good},a:{good}"), "key 2"),
    ] {
        let error = Keys::parse(Some(&text)).err().unwrap().to_string();
        assert!(
            error.contains(problem)
                && error.contains("toolgate memory key")
                && !error.contains("abab"),
            "{error}"
        );
    }
}

/// The vectors are the first format's, and must pass in every later release.
#[test]
fn the_documented_vectors_hold() {
    let vectors: Vec<Value> =
        serde_json::from_str(include_str!("../../../docs/memory-tag-vectors.json")).unwrap();
    for vector in vectors {
        let text = |name: &str| vector[name].as_str().unwrap();
        let (keys, settings) =
            (Keys::parse(Some(text("key"))).unwrap(), settings(json!({"store": text("store")})));
        let notary = Notary::new(&keys, &settings, text("tenant"), text("collection"), 0);
        let fields = vector["fields"].as_object().unwrap().clone();
        let verified = notary
            .verify(Record { id: text("id").into(), fields, tags: vec![text("tag").into()] })
            .unwrap();
        assert_eq!(json!(verified.claims.writers), vector["writers"]);
        assert_eq!(notary.sign_again(&verified), text("tag"));
    }
}
