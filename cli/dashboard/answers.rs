//! What the page can ask. The server answers as it is asked, and the report beforehand.

use std::sync::{Arc, Mutex};

use fanwave_core::RunState;
use fanwave_proto::{Role, digest, v1};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::args::{Global, TaskName};
use crate::exit::is_unreachable;
use crate::home::{self, Home, RunFolder};
use crate::lab::{Handle, Lab};
use crate::run_list;
use crate::submit::Report;
use crate::views;

/// An ended embedded run is read into memory, so only the latest few are kept open.
const KEPT_OPEN: usize = 3;
const LOG_BYTES: usize = 200 << 10;
const PAGE: u32 = 100;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Question {
    pub run: String,
    pub unit: String,
    pub item: Option<u32>,
    pub wave: Option<u32>,
    pub state: String,
    pub find: String,
    pub skip: u32,
    pub limit: Option<u32>,
    /// An output's name, and a path inside it.
    pub output: String,
    pub path: String,
    pub user: String,
    /// Lists the runs that were submitted before this, in seconds since 1970.
    pub before: Option<f64>,
    pub worker: String,
    pub priority: String,
}

impl Question {
    fn for_runs(&self) -> v1::ListRunsRequest {
        let given = |text: &String| Some(text.clone()).filter(|text| !text.is_empty());
        v1::ListRunsRequest {
            limit: crate::args::RUNS_LISTED,
            name: given(&self.find),
            user: given(&self.user),
            state: given(&self.state),
            since: None,
            before: self.before,
        }
    }
}

pub struct Answers {
    pub global: Global,
    lab: Option<Lab>,
    open: Mutex<Vec<Arc<Handle>>>,
}

impl Answers {
    pub fn new(global: &Global) -> anyhow::Result<Self> {
        Ok(Self {
            global: global.clone(),
            lab: Home::find()?.ticket(global, false)?.map(Lab::remote),
            open: Mutex::default(),
        })
    }

    pub async fn handle(&self, name: &str) -> anyhow::Result<Arc<Handle>> {
        let known =
            self.open.lock().expect("no holder panics").iter().find(|run| run.id().to_string() == name).cloned();
        if let Some(run) = known {
            return Ok(run);
        }
        let run = Arc::new(Handle::open(&self.global, name).await?);
        let mut open = self.open.lock().expect("no holder panics");
        open.insert(0, run.clone());
        open.truncate(KEPT_OPEN);
        Ok(run)
    }

    pub fn forget(&self, run: &str) {
        self.open.lock().expect("no holder panics").retain(|open| open.id().to_string() != run);
    }

    pub async fn answer(&self, topic: &str, asked: &Question) -> anyhow::Result<Value> {
        match topic {
            "runs" => return Ok(json!(run_list::find(&self.global, asked.for_runs()).await?)),
            "may_steer" => return Ok(json!(self.may_steer_workers().await?)),
            "lab" => return Ok(json!(self.workers().await?)),
            _ => {}
        }
        let run = self.handle(&asked.run).await?;
        match self.about(&run, topic, asked).await {
            // An embedded run's host leaves when the run ends, and then its store answers.
            Err(error) if is_unreachable(&error) && run.lab.embedded.is_some() => {
                self.forget(&run.id().to_string());
                self.about(&*self.handle(&asked.run).await?, topic, asked).await
            }
            answer => answer,
        }
    }

    async fn may_steer_workers(&self) -> anyhow::Result<bool> {
        let Some(lab) = &self.lab else { return Ok(false) };
        Ok(views::role(&lab.client.clone().identify(v1::Nothing {}).await?.into_inner()) == Some(Role::Client))
    }

    /// With no lab, those of the embedded runs that are going.
    async fn workers(&self) -> anyhow::Result<Vec<v1::WorkerView>> {
        if let Some(lab) = &self.lab {
            return Ok(lab.client.clone().list_workers(v1::Nothing {}).await?.into_inner().workers);
        }
        let mut workers = Vec::new();
        for run in Home::find()?.runs().into_iter().filter(RunFolder::is_embedded).take(20) {
            let Some(mut lab) = Lab::visit(&run).await? else { continue };
            let own = lab
                .client
                .list_workers(v1::Nothing {})
                .await
                .map(|listed| listed.into_inner().workers)
                .unwrap_or_default();
            workers.extend(
                own.into_iter()
                    .map(|worker| v1::WorkerView { name: format!("{} for {}", home::host(), run.id), ..worker }),
            );
        }
        Ok(workers)
    }

    async fn about(&self, run: &Handle, topic: &str, asked: &Question) -> anyhow::Result<Value> {
        let (mut client, task) = (run.client(), run.task(&TaskName { unit: asked.unit.clone(), item: asked.item }));
        Ok(match topic {
            "run" => {
                let mut report = Report::of(run, false).await?;
                run_list::mark_if_stopped(&run.folder, &mut report.summary);
                if run.lab.is_hosted() && report.state == RunState::InProgress {
                    // It may be resumed, and this would go on showing its store as it was.
                    self.forget(&run.id().to_string());
                }
                let role = views::role(&client.identify(v1::Nothing {}).await?.into_inner());
                let units: Vec<Value> = report.views().map(|unit| json!({"id": unit.id, "view": unit})).collect();
                json!({"summary": report.summary, "critical_path": report.critical_path, "units": units, "may_steer": role != Some(Role::Viewer)})
            }
            "graph" => json!(client.get_graph(run.run()).await?.into_inner()),
            "timeline" => json!(client.get_timeline(run.run()).await?.into_inner()),
            "why" => json!(client.why(v1::WhyRequest { task: Some(task), wave: asked.wave }).await?.into_inner()),
            "unit" => json!(client.get_unit(task).await?.into_inner()),
            "units" => {
                let (state, id_contains, limit) =
                    (asked.state.clone(), asked.find.clone(), asked.limit.unwrap_or(PAGE));
                json!(
                    client
                        .list_units(v1::UnitsRequest {
                            run: Some(run.run()),
                            wave: asked.wave,
                            state,
                            id_contains,
                            skip: asked.skip,
                            limit
                        })
                        .await?
                        .into_inner()
                )
            }
            "log" => log(run, task).await?,
            "outputs" => json!(super::outputs::list(run, &asked.unit).await?),
            _ => return Err(tonic::Status::not_found("there is no such question").into()),
        })
    }
}

/// The end of a task's log. For a unit with items, that of the first batch worth showing.
async fn log(run: &Handle, mut task: v1::TaskRef) -> anyhow::Result<Value> {
    let read = async |task: &v1::TaskRef| {
        anyhow::Ok(
            run.client()
                .read_log(v1::LogRequest { task: Some(task.clone()), ..Default::default() })
                .await?
                .into_inner(),
        )
    };
    let mut piece = read(&task).await?;
    if let Some(&first) = piece.items.first() {
        task.item = Some(first);
        piece = read(&task).await?;
    }
    let bytes = match piece.blob.as_deref().map(digest::decode).transpose()? {
        Some(log) => run
            .with_blobs(move |blobs| Ok(blobs.bytes(log)?))
            .await
            .unwrap_or_else(|_| b"[The log is not on this machine.]".into()),
        None => piece.data.into(),
    };
    let start = bytes.len().saturating_sub(LOG_BYTES);
    Ok(json!({"item": task.item, "text": String::from_utf8_lossy(&bytes[start..]), "is_cut": start > 0}))
}
