//! Searches, scrolls, and points by id.

use serde_json::{Value, json};

use super::selection::{Selection, UNSUPPORTED};
use super::{points, row, take_rows};
use crate::memory::stores::{
    Call, Page, Reading, Row, count, given, into_array, into_object, to_bytes,
};
use crate::memory::{Denial, Fields};

const DEFAULT_LIMIT: usize = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Form {
    Search,
    Batch,
    Scroll,
    ByIds,
    Single,
}

struct Search {
    body: Fields,
    page: Page,
    selection: Selection,
}

pub struct Fetch {
    form: Form,
    searches: Vec<Search>,
    /// The store's reply, without its points.
    envelope: Value,
}

impl Fetch {
    pub fn new(call: &Call, form: Form) -> Result<Self, Denial> {
        let bodies = match form {
            Form::Single => vec![Fields::new()],
            Form::Batch => (call.json()?.remove("searches").and_then(into_array))
                .and_then(|searches| searches.into_iter().map(into_object).collect())
                .ok_or(Denial::Invalid("searches must be a list of objects"))?,
            _ => vec![call.json()?],
        };
        let is_search = matches!(form, Form::Search | Form::Batch);
        let search = |body: Fields| {
            let limit =
                count(given(&body, "limit").or(given(&body, "top")))?.or(Some(DEFAULT_LIMIT));
            let page = match form {
                Form::Search | Form::Batch => {
                    Page { offset: count(given(&body, "offset"))?.unwrap_or(0), limit }
                }
                // Its offset is an id.
                Form::Scroll => Page { offset: 0, limit },
                Form::ByIds | Form::Single => Page { offset: 0, limit: None },
            };
            let selection = given(&body, "with_payload").cloned().unwrap_or((!is_search).into());
            Ok(Search {
                body,
                page,
                selection: serde_json::from_value(selection).map_err(|_| UNSUPPORTED)?,
            })
        };
        let searches = bodies.into_iter().map(search).collect::<Result<_, Denial>>()?;
        Ok(Self { form, searches, envelope: Value::Null })
    }

    fn results(&mut self) -> Option<&mut [Value]> {
        match (self.form, self.envelope.get_mut("result")?) {
            (Form::Batch, results) => Some(results.as_array_mut()?),
            (_, result) => Some(std::slice::from_mut(result)),
        }
    }
}

impl Reading for Fetch {
    fn pages(&self) -> Vec<Page> {
        self.searches.iter().map(|search| search.page).collect()
    }

    fn is_search(&self) -> bool {
        matches!(self.form, Form::Search | Form::Batch)
    }

    fn request(&self, pages: &[Page]) -> Vec<u8> {
        let mut bodies = self.searches.iter().zip(pages).map(|(search, page)| {
            let mut body = search.body.clone();
            body.remove("top");
            body.insert("with_payload".into(), true.into());
            body.extend(page.limit.map(|limit| ("limit".into(), limit.into())));
            body.extend(self.is_search().then(|| ("offset".into(), page.offset.into())));
            body
        });
        match self.form {
            Form::Single => Vec::new(),
            Form::Batch => to_bytes(&json!({"searches": bodies.collect::<Vec<_>>()})),
            _ => to_bytes(&bodies.next()),
        }
    }

    fn rows(&mut self, reply: &[u8]) -> Option<Vec<Vec<Row>>> {
        self.envelope = serde_json::from_slice(reply).ok()?;
        let is_single = self.form == Form::Single;
        let rows = |result: &mut Value| {
            if is_single { Some(vec![row(result.take())?]) } else { take_rows(result) }
        };
        self.results()?.iter_mut().map(rows).collect()
    }

    fn reply(&mut self, lists: Vec<Vec<Row>>, next: Option<Row>) -> Result<Vec<u8>, Denial> {
        let list = |(rows, search): (Vec<Row>, &Search)| {
            let point = |Row { record, mut rest }| {
                rest.insert("payload".into(), search.selection.apply(record.fields));
                Value::from(rest)
            };
            rows.into_iter().map(point).collect::<Vec<_>>()
        };
        let lists: Vec<_> = lists.into_iter().zip(&self.searches).map(list).collect();
        let (form, is_ordered) =
            (self.form, self.searches.iter().any(|it| given(&it.body, "order_by").is_some()));
        let mut next = next
            .filter(|_| form == Form::Scroll && !is_ordered)
            .and_then(|mut row| row.rest.remove("id"));
        for (result, mut list) in self.results().ok_or(Denial::StoreBroken)?.iter_mut().zip(lists) {
            if form == Form::Single {
                *result = list.pop().ok_or(Denial::NotFound)?;
                continue;
            }
            *points(result).ok_or(Denial::StoreBroken)? = list.into();
            if let (Some(result), Some(id)) = (result.as_object_mut(), next.take()) {
                result.insert("next_page_offset".into(), id);
            }
        }
        Ok(to_bytes(&self.envelope))
    }
}
