//! `mcp`: the commands as tools for a coding agent. Each tool runs the command itself, so the two
//! cannot differ. None takes `--approve`, and there is no tool for `approve` or `land`.

use std::ffi::OsString;
use std::io::Write;
use std::path::PathBuf;

use std::time::Duration;

use rmcp::handler::server::wrapper::Parameters;
use rmcp::{ServerHandler, ServiceExt, tool, tool_handler, tool_router};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::args::Global;

/// An answer holds at most this much of a log, a list, a patch or fetched files.
const TEXT_BYTES: usize = 64 << 10;
const LONGEST_WAIT: u64 = 600;

type Answer = Result<String, String>;

pub async fn serve(global: &Global) -> anyhow::Result<()> {
    let tools = Tools(global.clone());
    Ok(tools.serve(rmcp::transport::stdio()).await?.waiting().await.map(drop)?)
}

#[derive(Clone)]
struct Tools(Global);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct PlanArgs {
    /// The path of a unit map, a step plan, a task card, a list of contracts or a plan directory.
    file: Option<PathBuf>,
    /// Or a unit map itself, such as {"units": [{"id": "a", "run": "sort in.txt > out.txt", "inputs": ["in.txt"], "outputs": ["out.txt"]}]}.
    map: Option<serde_json::Map<String, Value>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunArgs {
    /// The path of a plan.
    file: Option<PathBuf>,
    /// Or a unit map itself.
    map: Option<serde_json::Map<String, Value>>,
    /// The folder that inputs are in. Default: the file's, or the working folder.
    dir: Option<String>,
    /// The runner for model units.
    agent: Option<String>,
    /// Says that the map has had the review that `plan` asks for.
    #[serde(default)]
    reviewed: bool,
    /// The most that the run's model calls may cost.
    max_usd: Option<f64>,
    max_calls: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RunName {
    /// A run's id, or `last`.
    run: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct StatusArgs {
    /// A run's id, or `last`. Without it the runs are listed.
    run: Option<String>,
    /// Waits up to this long, 600 at most, for the run to end.
    wait_seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct UnitArgs {
    run: String,
    /// A unit's id, or UNIT[7] for one of its items. `logs` needs it.
    unit: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FetchArgs {
    run: String,
    /// An output's name or a unit's id. Default: the outputs that no unit reads.
    name: Option<String>,
    /// The folder to write to. Default: fanwave-out/RUN. Nothing there is replaced.
    out: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct UnitName {
    run: String,
    unit: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ItemsArgs {
    run: String,
    unit: String,
    /// Only those that have failed.
    #[serde(default)]
    failed: bool,
    /// A metric, or with a minus before it highest first.
    sort: Option<String>,
    /// How many to pass over. An answer says where the next begins.
    #[serde(default)]
    skip: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct RetryArgs {
    run: String,
    /// Units to run again even though they completed.
    #[serde(default)]
    redo: Vec<String>,
    /// The path of an edited map to run in place of the original.
    map: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AnswerArgs {
    run: String,
    unit: String,
    text: String,
}

/// The start of a text that may be long.
fn bounded(mut text: String) -> String {
    let (whole, kept) = (text.len(), text.floor_char_boundary(TEXT_BYTES));
    text.truncate(kept);
    if kept < whole { format!("{text}\n[{} bytes are left out]", whole - kept) } else { text }
}

fn option(flag: &str, value: Option<impl std::fmt::Display>) -> Option<String> {
    value.map(|value| format!("{flag}={value}"))
}

impl Tools {
    async fn call(
        &self,
        words: impl IntoIterator<Item = String>,
        values: impl IntoIterator<Item = OsString>,
    ) -> Answer {
        crate::own_command::run(&self.0, words.into_iter().collect(), values.into_iter().collect()).await
    }

    async fn with_plan(&self, mut words: Vec<String>, PlanArgs { file, map }: PlanArgs) -> Answer {
        let mut inline =
            tempfile::Builder::new().prefix("mcp-").suffix(".json").tempfile().map_err(|error| error.to_string())?;
        let file = match (file, map) {
            (Some(file), None) => file,
            (None, Some(map)) => {
                writeln!(inline, "{:#}", Value::Object(map)).map_err(|error| error.to_string())?;
                words.extend(
                    (words[0] != "plan" && !words.iter().any(|word| word.starts_with("--dir=")))
                        .then(|| "--dir=.".to_owned()),
                );
                inline.path().into()
            }
            _ => return Err("give either `file` or `map`".into()),
        };
        self.call(words, [file.into()]).await.map(bounded).map_err(bounded)
    }

    async fn about(&self, command: &str, run: String, more: Option<String>) -> Answer {
        self.call(command.split(' ').map(String::from), [run].into_iter().chain(more).map(Into::into)).await
    }
}

#[tool_router]
impl Tools {
    /// Checks a plan, and shows its waves, shapes and critical path. Reports every error at once.
    #[tool(annotations(read_only_hint = true))]
    async fn plan(&self, Parameters(plan): Parameters<PlanArgs>) -> Answer {
        self.with_plan(vec!["plan".into()], plan).await
    }

    /// Simulates a plan on the lab: where each unit would run, and when all would end.
    #[tool(annotations(read_only_hint = true))]
    async fn forecast(&self, Parameters(plan): Parameters<PlanArgs>) -> Answer {
        self.with_plan(vec!["forecast".into()], plan).await
    }

    /// Starts a plan, and returns its `run` id at once. Follow it with `status`, then `fetch`. An
    /// irreversible unit waits until a person gives `fanwave approve`. Its commands are confined to their own folders.
    #[tool]
    async fn run(&self, Parameters(args): Parameters<RunArgs>) -> Answer {
        let options = [
            option("--dir", args.dir),
            option("--agent", args.agent),
            option("--max-usd", args.max_usd),
            option("--max-calls", args.max_calls),
        ];
        let words = ["run", "--confine", "--detach", "--json", "--brief"]
            .into_iter()
            .chain(args.reviewed.then_some("--reviewed"))
            .map(String::from);
        self.with_plan(
            words.chain(options.into_iter().flatten()).collect(),
            PlanArgs { file: args.file, map: args.map },
        )
        .await
    }

    /// A run's state and units as JSON. Of a large run it lists the first units in each state.
    #[tool(annotations(read_only_hint = true))]
    async fn status(&self, Parameters(StatusArgs { run, wait_seconds }): Parameters<StatusArgs>) -> Answer {
        if let Some((run, seconds)) = run.clone().zip(wait_seconds) {
            let _status_says_the_rest =
                tokio::time::timeout(Duration::from_secs(seconds.min(LONGEST_WAIT)), self.about("watch", run, None))
                    .await;
        }
        self.call(["status", "--json", "--brief"].map(String::from), run.map(Into::into)).await
    }

    /// The end of a unit's log.
    #[tool(annotations(read_only_hint = true))]
    async fn logs(&self, Parameters(UnitArgs { run, unit }): Parameters<UnitArgs>) -> Answer {
        let log = self.about("logs", run, Some(unit.ok_or("give `unit`")?)).await?;
        let start = log.ceil_char_boundary(log.len().saturating_sub(TEXT_BYTES));
        Ok(if start == 0 { log } else { format!("[{start} bytes are left out]\n{}", &log[start..]) })
    }

    /// Why a unit waits or went where it did, or where a whole run's time has gone.
    #[tool(annotations(read_only_hint = true))]
    async fn why(&self, Parameters(UnitArgs { run, unit }): Parameters<UnitArgs>) -> Answer {
        self.about("why", run, unit).await.map(bounded)
    }

    /// Writes a run's results to a folder. Returns their paths, and the content of small text files.
    #[tool]
    async fn fetch(&self, Parameters(FetchArgs { run, name, out }): Parameters<FetchArgs>) -> Answer {
        let words = ["fetch".into(), "--json".into()].into_iter().chain(option("--out", out.filter(|out| out != "-")));
        let listed = self.call(words, [run].into_iter().chain(name).map(Into::into)).await?;
        let (mut answer, mut room) =
            (serde_json::from_str::<Value>(&listed).map_err(|error| error.to_string())?, TEXT_BYTES as u64);
        let small = answer["outputs"].as_array().into_iter().flatten().filter_map(Value::as_str).filter_map(|path| {
            room = room.checked_sub(std::fs::metadata(path).ok().filter(std::fs::Metadata::is_file)?.len())?;
            Some((path.to_owned(), json!(std::fs::read_to_string(path).ok()?)))
        });
        answer["contents"] = Value::Object(small.collect());
        Ok(answer.to_string())
    }

    /// A short guide to writing a map, and the map's JSON Schema.
    #[tool(annotations(read_only_hint = true))]
    async fn guide(&self) -> Answer {
        Ok(format!("{}\n{}", include_str!("mcp_guide.md"), fanwave_plan::schema()))
    }

    /// The lab's workers, with what each has and what is free.
    #[tool(annotations(read_only_hint = true))]
    async fn workers(&self) -> Answer {
        self.call(["workers".into()], []).await.map(bounded)
    }

    /// A unit's items as JSON, each with its state, error, metrics, cost and result. A long list comes in pages.
    #[tool(annotations(read_only_hint = true))]
    async fn items(&self, Parameters(args): Parameters<ItemsArgs>) -> Answer {
        let words = ["items", "--json"].into_iter().chain(args.failed.then_some("--failed")).map(String::from);
        let listed = self.call(words.chain(option("--sort", args.sort)), [args.run.into(), args.unit.into()]).await?;
        let listed: Value = serde_json::from_str(&listed).map_err(|error| error.to_string())?;
        let all = listed["items"].as_array().map_or(&[][..], Vec::as_slice);
        let (mut page, mut bytes) = (Vec::new(), 0);
        for item in all.iter().skip(args.skip) {
            let mut item = item.clone();
            item["result"] = item["result"].as_str().map(|result| bounded(result.into())).into();
            bytes += item.to_string().len();
            if bytes > TEXT_BYTES && !page.is_empty() {
                break;
            }
            page.push(item);
        }
        let next = Some(args.skip + page.len()).filter(|&next| next < all.len());
        Ok(json!({"total": all.len(), "next_skip": next, "items": page}).to_string())
    }

    /// What a writer has changed, also while it works or after it has failed.
    #[tool(annotations(read_only_hint = true))]
    async fn diff(&self, Parameters(UnitName { run, unit }): Parameters<UnitName>) -> Answer {
        self.about("diff", run, Some(unit)).await.map(bounded)
    }

    /// Starts a new run that redoes only what failed or has changed, with the same budget again, and returns its id at once.
    #[tool]
    async fn retry(&self, Parameters(RetryArgs { run, redo, map }): Parameters<RetryArgs>) -> Answer {
        let words = ["retry", "--confine", "--detach", "--json", "--brief"].map(String::from).into_iter();
        let options = redo.into_iter().filter_map(|unit| option("--redo", Some(unit))).chain(option("--map", map));
        self.call(words.chain(options), [run.into()]).await
    }

    /// Answers the `question` that `status` shows for a unit, which then goes on.
    #[tool]
    async fn answer(&self, Parameters(AnswerArgs { run, unit, text }): Parameters<AnswerArgs>) -> Answer {
        self.call(["answer".into()], [run, unit, text].map(Into::into)).await
    }

    /// Stops a run.
    #[tool(annotations(destructive_hint = true))]
    async fn cancel(&self, Parameters(RunName { run }): Parameters<RunName>) -> Answer {
        self.about("cancel", run, None).await
    }
}

#[tool_handler(
    name = "fanwave",
    instructions = "Runs maps of small units of work on a lab of machines. `guide` says how to write one. Check a map with `plan`, start it with `run`, wait with `status`, and get its results with `fetch`."
)]
impl ServerHandler for Tools {}
