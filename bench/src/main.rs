//! Times fanwave beside its peers. Each figure is a median, and each target a ratio within one run.

mod dashboard;
mod dispatch;
mod enclosures;
mod hyperqueue;
mod items;
mod lab;
mod measure;
mod moves;
mod network;
mod pipelines;
mod prompts;
mod random_files;
mod scale;
mod schedules;
mod staging;
mod stand_in;
mod table;
mod telemetry;
mod time_left;
mod transfer;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

/// Times fanwave beside its peers. A peer that is not given is left out.
#[derive(Parser)]
pub struct Options {
    /// [default: all]
    benchmarks: Vec<Benchmark>,
    #[arg(long)]
    fanwave: PathBuf,
    /// A standalone release build of HyperQueue
    #[arg(long)]
    hq: Option<PathBuf>,
    /// A Python that has Dask's `distributed`, or `playwright` for `dashboard`
    #[arg(long)]
    python: Option<PathBuf>,
    /// A folder of maps whose units sleep for their minutes (NAME.json), each with a lab
    /// (NAME.lab.json), and optionally baselines.json
    #[arg(long)]
    workloads: Option<PathBuf>,
    #[arg(long, default_value_t = 5)]
    rounds: usize,
    /// How many workloads run live at once
    #[arg(long, default_value_t = 1)]
    parallel: usize,
    /// How many items the unit of `items` has
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u32).range(1..))]
    items: u32,
    /// The items of `items` print nothing
    #[arg(long)]
    silent_items: bool,
    /// How many items `backlog` streams
    #[arg(long, default_value_t = 100_000)]
    streamed_items: u32,
    /// A Python that has `timm`, for `vision`
    #[arg(long, value_name = "PYTHON")]
    vision_python: Option<PathBuf>,
    /// An image that this machine has, for `enclosures`
    #[arg(long)]
    image: Option<String>,
    /// For the generated inputs
    #[arg(long, default_value_t = 1)]
    seed: u64,
    #[command(flatten)]
    moves: moves::Settings,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    NoOps,
    Chain,
    Embedded,
    Idle,
    Prompts,
    Table,
    Telemetry,
    Plan,
    Core,
    Million,
    Items,
    BigFile,
    SmallFiles,
    Moves,
    Pipeline,
    WarmNoOps,
    Vision,
    Backlog,
    Enclosures,
    TimeLeft,
    Dashboard,
    LargeInput,
    ManyInputs,
    Forecasts,
    Live,
    /// Only parses a file as plain JSON, as the floor for `plan`
    #[value(hide = true)]
    ParseOnly,
    /// The two ends of plain TCP, which `moves` starts on its hosts
    #[value(hide = true)]
    TcpSend,
    #[value(hide = true)]
    TcpReceive,
}

impl Benchmark {
    fn is_listed(&self) -> bool {
        self.to_possible_value().is_some_and(|value| !value.is_hide_set())
    }
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    let all: Vec<_> = Benchmark::value_variants().iter().copied().filter(Benchmark::is_listed).collect();
    for benchmark in if options.benchmarks.is_empty() { &all } else { &options.benchmarks } {
        let run = match benchmark {
            Benchmark::NoOps => dispatch::no_ops,
            Benchmark::Chain => dispatch::chain,
            Benchmark::Embedded => dispatch::embedded,
            Benchmark::Idle => dispatch::idle,
            Benchmark::Prompts => prompts::bulk,
            Benchmark::Table => table::run,
            Benchmark::Telemetry => telemetry::overhead,
            Benchmark::Plan => scale::plan,
            Benchmark::Core => scale::core,
            Benchmark::Million => scale::million,
            Benchmark::Items => items::run,
            Benchmark::BigFile => transfer::big_file,
            Benchmark::SmallFiles => transfer::small_files,
            Benchmark::Moves => moves::run,
            Benchmark::Pipeline => pipelines::pipeline,
            Benchmark::WarmNoOps => pipelines::warm_no_ops,
            Benchmark::Vision => pipelines::vision,
            Benchmark::Backlog => pipelines::backlog,
            Benchmark::Enclosures => enclosures::run,
            Benchmark::TimeLeft => time_left::time_left,
            Benchmark::Dashboard => dashboard::run,
            Benchmark::LargeInput => staging::large_input,
            Benchmark::ManyInputs => staging::many_inputs,
            Benchmark::Forecasts => schedules::forecasts,
            Benchmark::Live => schedules::live,
            Benchmark::ParseOnly => scale::parse_only,
            Benchmark::TcpSend => moves::plain_tcp::send,
            Benchmark::TcpReceive => moves::plain_tcp::receive,
        };
        run(&options)?;
    }
    Ok(())
}
