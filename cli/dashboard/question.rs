//! What the page says in the query of a question or an order.

use fanwave_proto::v1;
use serde::Deserialize;

use crate::args::{self, TaskName};

/// How many units or items a page lists.
pub const PAGE: u32 = 100;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Question {
    pub run: String,
    pub unit: String,
    pub item: Option<u32>,
    /// Whose log is meant, counted from 1.
    pub attempt: Option<u32>,
    pub wave: Option<u32>,
    pub state: String,
    pub find: String,
    /// A column of the items, after `-` for a descending order.
    pub sort: String,
    pub skip: u32,
    pub limit: Option<u32>,
    pub read_by: Option<String>,
    pub readers_of: Option<String>,
    /// One of a unit's files, by its name.
    pub file: String,
    pub user: String,
    /// Lists the runs that were submitted before this, in seconds since 1970.
    pub before: Option<f64>,
    /// Lists the runs of the last so many hours.
    pub hours: Option<u32>,
    pub worker: String,
    pub priority: String,
    /// A report is passed around, so it has no commands, which may hold secrets, and nothing of other runs.
    #[serde(skip)]
    pub is_for_report: bool,
}

impl Question {
    pub fn task(&self) -> TaskName {
        TaskName { unit: self.unit.clone(), item: self.item }
    }

    pub fn for_runs(&self) -> v1::ListRunsRequest {
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        let now = jiff::Timestamp::now().as_duration().as_secs_f64();
        v1::ListRunsRequest {
            limit: args::RUNS_LISTED,
            name: given(&self.find),
            user: given(&self.user),
            state: given(&self.state),
            since: self.hours.map(|hours| now - f64::from(hours) * 3600.0),
            before: self.before,
        }
    }

    pub fn for_units(&self, run: v1::RunRef) -> v1::UnitsRequest {
        v1::UnitsRequest {
            run: Some(run),
            wave: self.wave,
            state: self.state.clone(),
            id_contains: self.find.clone(),
            skip: self.skip,
            limit: self.limit.unwrap_or(PAGE),
            read_by: self.read_by.clone(),
            readers_of: self.readers_of.clone(),
        }
    }

    /// Whether `text` has what is searched for, in any case.
    pub fn finder(&self) -> impl Fn(&str) -> bool + Send + use<> {
        let part = self.find.to_lowercase();
        move |text| part.is_empty() || text.to_lowercase().contains(&part)
    }
}
