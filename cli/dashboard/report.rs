//! `report`: the dashboard's page with one run's answers built in.

use std::collections::HashSet;
use std::fs::File;
use std::io::Write;
use std::path::PathBuf;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::answers::{Answers, Question};
use super::{outputs, perfetto};
use crate::args::{self, Global, ReportFormat};
use crate::show;

const UNITS_LISTED: u32 = 2000;
/// So many units have a page: failures first, then the critical path, then the rest.
const PAGES: usize = 150;
const LOG_CHARS: usize = 20_000;
const IMAGE_BYTES: u64 = 1 << 20;
const ALL_IMAGE_BYTES: u64 = 12 << 20;

pub async fn report(global: &Global, args: args::Report) -> anyhow::Result<()> {
    let answers = Answers::new(global)?;
    let run = answers.handle(&args.run).await?;
    let content = match args.format {
        ReportFormat::Html => super::page(Some(&gather(&answers, &run.id().to_string()).await?)).into_bytes(),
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

/// Each answer is under its topic, followed by a space and the unit if it is about one.
async fn gather(answers: &Answers, run: &str) -> anyhow::Result<Value> {
    let (whole, mut all) = (Question { run: run.into(), limit: Some(UNITS_LISTED), ..Question::default() }, Map::new());
    for topic in ["run", "graph", "timeline", "why", "units"] {
        all.insert(topic.into(), answers.answer(topic, &whole).await?);
    }
    all["run"]["may_steer"] = false.into();
    all.insert("lab".into(), answers.answer("lab", &whole).await.unwrap_or(json!([])));
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let (failed, critical) = (
        list(&all["run"]["units"]).into_iter().filter(|unit| !unit["view"]["error"].is_null()),
        list(&all["run"]["critical_path"]["units"]),
    );
    let ids = failed
        .map(|unit| unit["id"].clone())
        .chain(critical)
        .chain(list(&all["units"]["units"]).into_iter().map(|unit| unit["id"].clone()));
    let (mut seen, mut room) = (HashSet::new(), ALL_IMAGE_BYTES);
    for unit in ids
        .filter_map(|id| id.as_str().map(String::from))
        .filter(|id| seen.insert(id.clone()))
        .take(PAGES)
        .collect::<Vec<_>>()
    {
        let asked = Question { unit, ..whole.clone() };
        for topic in ["unit", "why", "log", "outputs"] {
            let mut answer = answers.answer(topic, &asked).await?;
            match topic {
                "log" => shorten(&mut answer),
                "outputs" => add_images(answers, &asked, &mut answer, &mut room).await?,
                _ => {}
            }
            all.insert(format!("{topic} {}", asked.unit), answer);
        }
    }
    Ok(all.into())
}

fn shorten(log: &mut Value) {
    let text = log["text"].as_str().unwrap_or_default();
    if let Some(start) = text.len().checked_sub(LOG_CHARS) {
        (log["text"], log["is_cut"]) = (text[text.ceil_char_boundary(start)..].into(), true.into());
    }
}

async fn add_images(answers: &Answers, asked: &Question, listed: &mut Value, room: &mut u64) -> anyhow::Result<()> {
    let run = answers.handle(&asked.run).await?;
    for file in listed["files"].as_array_mut().into_iter().flatten().filter(|file| file["is_image"] == true) {
        let Some(bytes) = file["bytes"].as_u64().filter(|&bytes| bytes <= IMAGE_BYTES.min(*room)) else { continue };
        let [output, path] = ["output", "path"].map(|key| file[key].as_str().unwrap_or_default().to_owned());
        if let Ok(image) = outputs::read(&run, &asked.unit, &output, &path).await {
            *room -= bytes;
            file["data"] = format!(
                "data:{};base64,{}",
                outputs::media_type(outputs::name_of(&output, &path)),
                BASE64_STANDARD.encode(image)
            )
            .into();
        }
    }
    Ok(())
}
