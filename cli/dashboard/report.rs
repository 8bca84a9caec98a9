//! `report`: the dashboard's page with one run's answers built in.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::answers::Answers;
use super::files::{FileRef, Thumbnails};
use super::media::media_type;
use super::perfetto;
use super::question::Question;
use crate::args::{self, Global, ReportFormat};
use crate::lab::Handle;
use crate::show;

const UNITS_LISTED: u32 = 2000;
/// So many units have a page: failures first, then the critical path, then the rest.
const PAGES: usize = 150;
/// And so many items: of each unit, the failed ones and then the first few others.
const ITEM_PAGES: usize = 200;
const OTHER_ITEM_PAGES: usize = 30;
const LOG_CHARS: usize = 20_000;
const DRAWING_BYTES: u64 = 1 << 20;
const ALL_IMAGE_BYTES: usize = 12 << 20;

pub async fn report(global: &Global, args: args::Report) -> anyhow::Result<()> {
    let answers = Answers::new(global)?;
    let run = answers.handle(&args.run).await?;
    let content = match args.format {
        ReportFormat::Html => super::page(Some(&Gathering::new(&answers, &run).whole_run().await?)).into_bytes(),
        ReportFormat::Perfetto => perfetto::trace(&run).await?,
    };
    let own_name = || {
        PathBuf::from(format!(
            "fanwave-{}.{}",
            run.id(),
            if args.format == ReportFormat::Html { "html" } else { "json" }
        ))
    };
    let (may_replace, path) = (args.overwrite || args.out.is_none(), args.out.unwrap_or_else(own_name));
    if path.as_os_str() == "-" {
        return Ok(std::io::stdout().write_all(&content)?);
    }
    let file = if may_replace { File::create(&path) } else { File::create_new(&path) };
    file.and_then(|mut file| file.write_all(&content)).with_context(|| format!("cannot write {}", path.display()))?;
    Ok(if global.json {
        show::print_json(&json!({"run": run.id().to_string(), "report": path}))
    } else {
        show::print(path.display())
    }?)
}

struct Gathering<'a> {
    answers: &'a Answers,
    run: &'a Handle,
    /// Each under its topic, its unit, its item and its state, with spaces between.
    gathered: Map<String, Value>,
    thumbnails: Thumbnails,
    image_bytes_left: usize,
    item_pages_left: usize,
}

fn list(value: &Value) -> Vec<Value> {
    value.as_array().cloned().unwrap_or_default()
}

impl<'a> Gathering<'a> {
    fn new(answers: &'a Answers, run: &'a Handle) -> Self {
        Self {
            answers,
            run,
            gathered: Map::new(),
            thumbnails: Thumbnails::new(),
            image_bytes_left: ALL_IMAGE_BYTES,
            item_pages_left: ITEM_PAGES,
        }
    }

    async fn whole_run(mut self) -> anyhow::Result<Value> {
        let whole = Question {
            run: self.run.id().to_string(),
            limit: Some(UNITS_LISTED),
            is_for_report: true,
            ..Question::default()
        };
        for topic in ["run", "graph", "timeline", "why", "units"] {
            self.add(topic, &whole).await?;
        }
        let lab = self.answers.answer("lab", &whole).await;
        self.gathered.insert("lab".into(), lab.unwrap_or(json!({"workers": [], "labels": {}})));
        self.gathered.insert("written".into(), jiff::Timestamp::now().as_second().into());
        let failed = self.answers.answer("units", &Question { state: "failed".into(), ..whole.clone() }).await?;
        let overview = &mut self.gathered["run"];
        overview["may_steer"] = false.into();
        overview["results"] = Value::Null;
        let critical = list(&overview["critical_path"]["units"]);
        let others = list(&self.gathered["units"]["units"]).into_iter().map(|unit| unit["id"].clone());
        let ids = list(&failed["units"]).into_iter().map(|unit| unit["id"].clone()).chain(critical).chain(others);
        let mut seen = HashSet::new();
        let ids = ids.filter_map(|id| id.as_str().map(String::from)).filter(|id| seen.insert(id.clone()));
        for unit in ids.take(PAGES).collect::<Vec<_>>() {
            self.add_unit(&Question { unit, ..whole.clone() }).await?;
        }
        Ok(self.gathered.into())
    }

    async fn add_unit(&mut self, asked: &Question) -> anyhow::Result<()> {
        if self.add_page(asked).await?["detail"]["view"]["items"].is_null() {
            return Ok(());
        }
        // The items of another submitter's private unit cannot be read, and the page says so.
        let Ok(failed) = self.add("items", &Question { state: "failed".into(), ..asked.clone() }).await else {
            return Ok(());
        };
        let first = self.add("items", asked).await?;
        self.add("metrics", asked).await?;
        let others = list(&first["items"]).into_iter().filter(|item| item["state"] != "failed").take(OTHER_ITEM_PAGES);
        for item in list(&failed["items"]).into_iter().chain(others).take(self.item_pages_left) {
            let asked = Question { item: item["index"].as_u64().map(|index| index as u32), ..asked.clone() };
            self.add_page(&asked).await?;
            self.add("items", &asked).await?;
            self.item_pages_left -= 1;
        }
        Ok(())
    }

    /// Of a unit or an item. Returns the answer about the unit.
    async fn add_page(&mut self, asked: &Question) -> anyhow::Result<Value> {
        for topic in ["why", "log", "outputs"] {
            self.add(topic, asked).await?;
        }
        self.add("unit", asked).await
    }

    async fn add(&mut self, topic: &str, asked: &Question) -> anyhow::Result<Value> {
        let mut answer = self.answers.answer(topic, asked).await?;
        match topic {
            "log" => shorten(&mut answer["log"]),
            "outputs" => self.add_images(&mut answer).await,
            _ => {}
        }
        let item = asked.item.map(|item| item.to_string()).unwrap_or_default();
        let key = [topic, &asked.unit, &item, &asked.state].join(" ");
        self.gathered.insert(key.trim_end().into(), answer.clone());
        Ok(answer)
    }

    async fn add_images(&mut self, listed: &mut Value) {
        for file in listed["files"].as_array_mut().into_iter().flatten() {
            if self.image_bytes_left > 0
                && let Some(image) = self.image_of(file).await
            {
                self.image_bytes_left = self.image_bytes_left.saturating_sub(image.len());
                file["data"] = image.into();
            }
        }
    }

    /// As a `data:` address.
    async fn image_of(&self, file: &Value) -> Option<String> {
        let content: FileRef = serde_json::from_value(file["content"].clone()).ok()?;
        let (media_type, bytes) = match file["kind"].as_str()? {
            "picture" => self.thumbnails.of(self.run, content).await.map(|made| (made.media_type, made.bytes)).ok()?,
            "drawing" if content.size() <= DRAWING_BYTES => {
                (media_type(file["name"].as_str()?), content.bytes(self.run).await.ok()?.into())
            }
            _ => return None,
        };
        Some(format!("data:{media_type};base64,{}", BASE64_STANDARD.encode(bytes)))
    }
}

fn shorten(log: &mut Value) {
    let text = log["text"].as_str().unwrap_or_default();
    if let Some(start @ 1..) = text.len().checked_sub(LOG_CHARS) {
        log["text"] = text[text.ceil_char_boundary(start)..].into();
        log["is_cut"] = true.into();
    }
}
