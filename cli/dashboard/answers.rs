//! What the page can ask. The server answers as it is asked, and the report beforehand.

use std::sync::Arc;

use fanwave_core::RunState;
use fanwave_proto::{Role, digest, v1};
use serde_json::{Value, json};

use super::files::FileRef;
use super::items::Items;
use super::log::Logs;
use super::outputs::Outputs;
use super::question::Question;
use crate::args::Global;
use crate::exit::is_unreachable;
use crate::home::{self, Home, RunFolder};
use crate::lab::{Handle, Lab};
use crate::recent::Recent;
use crate::submit::{Orders, Report, background};
use crate::{own_command, run_list, views};

/// An ended embedded run is read into memory, so only the latest few are kept open.
const KEPT_OPEN: usize = 3;
const MAP_BYTES_SHOWN: u64 = 1 << 20;

pub struct Answers {
    global: Global,
    lab: Option<Lab>,
    /// By their ids.
    open: Recent<String, Arc<Handle>>,
    items: Items,
    logs: Logs,
    outputs: Outputs,
}

impl Answers {
    pub fn new(global: &Global) -> anyhow::Result<Self> {
        Ok(Self {
            global: global.clone(),
            lab: Home::find()?.ticket(global, false)?.map(Lab::remote),
            open: Recent::new(KEPT_OPEN),
            items: Items::new(),
            logs: Logs::new(),
            outputs: Outputs::new(),
        })
    }

    pub fn global(&self) -> &Global {
        &self.global
    }

    pub async fn handle(&self, name: &str) -> anyhow::Result<Arc<Handle>> {
        if let Some(run) = self.open.get(&name.to_owned()) {
            return Ok(run);
        }
        let run = Arc::new(Handle::open(&self.global, name).await?);
        self.open.put(run.id().to_string(), run.clone());
        Ok(run)
    }

    pub fn forget(&self, run: &str) {
        self.open.remove(&run.to_owned());
    }

    pub async fn answer(&self, topic: &str, asked: &Question) -> anyhow::Result<Value> {
        match topic {
            "runs" => return Ok(json!(run_list::find(&self.global, asked.for_runs()).await?)),
            "may" => return self.permissions().await,
            "lab" => return self.lab(asked).await,
            "disk" => return self.disk().await,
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

    async fn permissions(&self) -> anyhow::Result<Value> {
        let Some(lab) = &self.lab else { return Ok(json!({"steer_workers": false, "collect": true})) };
        let is_client =
            views::role(&lab.client.clone().identify(v1::Nothing {}).await?.into_inner()) == Some(Role::Client);
        Ok(json!({"steer_workers": is_client, "collect": is_client}))
    }

    async fn disk(&self) -> anyhow::Result<Value> {
        let printed = own_command::run(&self.global, ["du", "--json"].map(String::from).into(), Vec::new()).await;
        Ok(serde_json::from_str(&printed.map_err(anyhow::Error::msg)?)?)
    }

    async fn lab(&self, asked: &Question) -> anyhow::Result<Value> {
        let mut workers = self.workers().await?;
        for gpu in workers.iter_mut().flat_map(|worker| &mut worker.gpus).filter(|_| asked.is_for_report) {
            gpu.holders.retain(|holder| holder.run == asked.run);
        }
        let holders = || workers.iter().flat_map(|worker| &worker.gpus).flat_map(|gpu| &gpu.holders);
        let mut labels = serde_json::Map::new();
        for id in holders().filter(|holder| holder.item.is_some()).map(|holder| &holder.run) {
            if !labels.contains_key(id) {
                let own = holders().filter(|holder| holder.run == *id);
                let items = own.filter_map(|holder| Some((holder.unit.clone(), holder.item?))).collect();
                labels.insert(id.clone(), json!(self.items.labels(&*self.handle(id).await?, items).await));
            }
        }
        Ok(json!({"workers": workers, "labels": labels}))
    }

    /// With no lab, those of the embedded runs that are going.
    async fn workers(&self) -> anyhow::Result<Vec<v1::WorkerView>> {
        let request = v1::WorkersRequest { with_history: true };
        if let Some(lab) = &self.lab {
            return Ok(lab.client.clone().list_workers(request).await?.into_inner().workers);
        }
        let mut workers = Vec::new();
        for run in Home::find()?.runs().into_iter().filter(RunFolder::is_embedded) {
            let Some(mut lab) = Lab::visit(&run).await? else { continue };
            let own = lab.client.list_workers(request).await.map(|listed| listed.into_inner().workers);
            let named = |worker| v1::WorkerView { name: format!("{} for {}", home::host(), run.id), ..worker };
            workers.extend(own.unwrap_or_default().into_iter().map(named));
        }
        Ok(workers)
    }

    async fn about(&self, run: &Handle, topic: &str, asked: &Question) -> anyhow::Result<Value> {
        let mut client = run.client();
        let task = run.task(&asked.task());
        Ok(match topic {
            "run" => self.overview(run).await?,
            "graph" => json!(client.get_graph(run.run()).await?.into_inner()),
            "timeline" => {
                let timeline = client.get_timeline(run.run()).await?.into_inner();
                let items = items_of(timeline.lanes.iter().flat_map(|lane| &lane.attempts));
                json!({"timeline": timeline, "labels": self.items.labels(run, items).await})
            }
            "why" => {
                let request =
                    v1::WhyRequest { task: Some(task), wave: asked.wave, without_commands: asked.is_for_report };
                json!(client.why(request).await?.into_inner())
            }
            "unit" => {
                let mut detail = client.get_unit(task).await?.into_inner();
                detail.commands.retain(|_| !asked.is_for_report);
                let items = items_of(detail.attempts.iter());
                json!({"detail": detail, "labels": self.items.labels(run, items).await})
            }
            "units" => json!(client.list_units(asked.for_units(run.run())).await?.into_inner()),
            "items" => json!(self.items.page(run, asked).await?),
            "metrics" => json!(self.items.metrics(run, &asked.unit).await?),
            "log" => {
                let log = self.logs.read(run, asked).await?;
                let item = log.item().map(|item| (asked.unit.clone(), item));
                json!({"log": log, "labels": self.items.labels(run, item.into_iter().collect()).await})
            }
            "outputs" => json!(self.outputs.page(run, asked).await?),
            "map" => map(run).await?,
            _ => return Err(tonic::Status::not_found("there is no such question").into()),
        })
    }

    async fn overview(&self, run: &Handle) -> anyhow::Result<Value> {
        let mut report = Report::without_logs(run, false).await?;
        run_list::mark_if_stopped(&run.folder, &mut report.summary);
        if run.lab.is_hosted() && report.state == RunState::InProgress {
            // It may be resumed, and this would go on showing its store as it was.
            self.forget(&run.id().to_string());
        }
        let role = views::role(&run.client().identify(v1::Nothing {}).await?.into_inner());
        let units: Vec<Value> = report.views().map(|unit| json!({"id": unit.id, "view": unit})).collect();
        let is_over = report.state != RunState::InProgress && !background::is_attended(&run.folder);
        // A folder that `--out` names may be there without this run having written to it.
        let orders = Orders::load(&run.folder).filter(|orders| is_over && (orders.delivers || orders.out.is_none()));
        let results = orders.map(|orders| orders.results_path(run.id())).filter(|path| path.exists());
        Ok(json!({
            "summary": report.summary,
            "critical_path": report.critical_path,
            "units": units,
            "may_steer": role != Some(Role::Viewer),
            "results": results.map(|path| path.display().to_string()),
        }))
    }
}

fn items_of<'a>(attempts: impl Iterator<Item = &'a v1::AttemptView>) -> Vec<(String, u32)> {
    attempts.filter_map(|attempt| Some((attempt.unit.clone(), attempt.item?))).collect()
}

async fn map(run: &Handle) -> anyhow::Result<Value> {
    let submission = run.submission().await?;
    let content = digest::decode(&submission.map)?;
    let text = if content.size <= MAP_BYTES_SHOWN { Some(run.map_of(&submission).await?) } else { None };
    Ok(json!({"text": text, "bytes": content.size, "content": FileRef::of_blob(content)}))
}
