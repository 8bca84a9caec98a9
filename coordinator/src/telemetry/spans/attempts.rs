//! An attempt's span, and those of its phases and its model call.

use fanwave_core::{Ending, Lab, ModelUse, Move, Part, Placement, Run, Setback, TaskId};
use fanwave_plan::{Micros, RunnerKind, Spend, cores};
use fanwave_proto::v1;
use opentelemetry::KeyValue;
use opentelemetry::trace::{Link, SpanKind, Status};
use opentelemetry_sdk::trace::SpanData;

use super::{Kind, LINKS, Tracer, context, ready_at};

/// The attributes of a `stage` span. Its moves ran side by side.
fn moved(moves: &[Move]) -> Vec<KeyValue> {
    let Some(longest) = moves.iter().max_by_key(|moved| moved.took) else { return Vec::new() };
    let all = Move { bytes: moves.iter().map(|moved| moved.bytes).sum(), ..longest.clone() };
    let sources = moves.iter().map(|moved| moved.from.as_deref().unwrap_or("coordinator").to_owned().into());
    vec![
        KeyValue::new("fanwave.moved.bytes", all.bytes as i64),
        KeyValue::new("fanwave.moved.bytes_per_second", all.bytes_per_second()),
        KeyValue::new(
            "fanwave.moved.from",
            opentelemetry::Value::Array(opentelemetry::Array::String(sources.collect())),
        ),
    ]
}

impl Tracer {
    pub(super) fn attempt(
        &self,
        run: &Run,
        task: TaskId,
        placement: &Placement,
        ending: &Ending,
        at: Micros,
        is_critical: bool,
    ) -> SpanData {
        let (unit, needs, items) = (&run.plan()[task.unit], run.needs(task.unit), task.part.items());
        let mut attributes = vec![
            KeyValue::new("fanwave.unit", unit.id.to_string()),
            KeyValue::new("fanwave.part", task.part.word()),
            KeyValue::new("fanwave.shape", unit.shape.to_string()),
            KeyValue::new("fanwave.outcome", crate::telemetry::metrics::outcome(ending)),
            KeyValue::new("fanwave.worker", placement.worker.to_string()),
            KeyValue::new("fanwave.needs.cpu", cores(needs.resources.millicores)),
            KeyValue::new("fanwave.critical_path", is_critical),
        ];
        let amounts = [
            ("fanwave.needs.ram_bytes", needs.resources.ram_bytes),
            ("fanwave.needs.gpus", needs.gpu.devices().into()),
            ("fanwave.items", items.len() as u64),
        ];
        attributes.extend(
            amounts
                .into_iter()
                .filter(|(_, amount)| *amount > 0)
                .map(|(key, amount)| KeyValue::new(key, amount as i64)),
        );
        attributes.extend((!items.is_empty()).then(|| KeyValue::new("fanwave.item_index", i64::from(items.start))));
        attributes.extend(placement.runner_up.iter().map(|name| KeyValue::new("fanwave.runner_up", name.to_string())));
        attributes.extend((placement.gpus != 0).then(|| {
            KeyValue::new(
                "fanwave.gpus",
                opentelemetry::Value::Array(placement.devices().map(i64::from).collect::<Vec<_>>().into()),
            )
        }));
        attributes.extend(placement.model.iter().map(|model| KeyValue::new("fanwave.model", model.runner.to_string())));
        let cost = placement.model.as_ref().and_then(|model| model.spent).filter(|spent| !spent.cost_unknown);
        attributes.extend(cost.map(|spent| KeyValue::new("fanwave.cost_usd", Spend::dollars(spent.nanodollars))));
        let rounds = run.rounds_of(task);
        attributes.extend((rounds > 0).then(|| KeyValue::new("fanwave.rounds", i64::from(rounds))));
        let name = match task.part {
            Part::Whole => format!("attempt {}", unit.id),
            Part::Batch { first, .. } => format!("attempt {}[{first}]", unit.id),
            part => format!("attempt {} ({})", unit.id, part.word()),
        };
        let mut span = self.span(
            run,
            name,
            (Kind::Attempt.id(placement.attempt.0), self.wave_span(unit.wave)),
            (ready_at(run, task, placement), at),
            attributes,
        );
        // A failure's message may quote an output, so only its kind is sent.
        if let Ending::Failed(failure) | Ending::Again(Setback::Failed(failure)) = ending {
            span.status = Status::error(failure.kind.to_string());
        }
        let before =
            unit.deps.iter().chain(unit.graft.as_ref().filter(|_| unit.deps.is_empty()).map(|graft| &graft.parent));
        let made = before.take(LINKS).filter_map(|&dep| {
            let task = if unit.parent() == Some(dep) { &run.shown_task(dep) } else { run.last_task(dep) };
            Some(task.placement.as_ref()?.attempt)
        });
        span.links.links = made.map(|made| Link::with_context(context(run.id(), Kind::Attempt.id(made.0)))).collect();
        span
    }

    pub(super) fn phase_spans(
        &self,
        run: &Run,
        task: TaskId,
        placement: &Placement,
        phases: v1::Phases,
        moves: &[Move],
        at: Micros,
    ) -> Vec<SpanData> {
        let (attempt, mut start) = (placement.attempt.0, ready_at(run, task, placement));
        let ended = |micros: u64| (micros > 0).then(|| (placement.started + Micros(micros)).min(at));
        let ends = [
            ("queue", Kind::Queue, Some((placement.started - Micros(phases.building)).max(start))),
            ("build", Kind::Build, (phases.building > 0).then_some(placement.started)),
            ("stage", Kind::Stage, ended(phases.staged)),
            ("execute", Kind::Execute, ended(phases.executed)),
            ("verify", Kind::Verify, ended(phases.verified)),
            ("collect", Kind::Collect, ended(phases.executed).map(|_| at)),
        ];
        let mut spans = Vec::new();
        for (name, kind, end) in ends.into_iter().filter_map(|(name, kind, end)| Some((name, kind, end?))) {
            spans.push(self.span(
                run,
                name,
                (kind.id(attempt), Kind::Attempt.id(attempt)),
                (std::mem::replace(&mut start, end), end),
                if matches!(kind, Kind::Stage) { moved(moves) } else { Vec::new() },
            ));
        }
        spans
    }

    /// All of the attempt's calls together, by the GenAI semantic conventions.
    pub(super) fn model_call(
        &self,
        run: &Run,
        lab: &Lab,
        placement: &Placement,
        used: &ModelUse,
        phases: v1::Phases,
    ) -> SpanData {
        let runner = lab.id_of(&placement.worker).and_then(|worker| lab[worker].spec().runner(&used.runner));
        let model = runner.and_then(|runner| runner.model.clone()).unwrap_or_else(|| used.runner.to_string());
        let (operation, subject) = match runner.map(|runner| runner.kind) {
            Some(RunnerKind::Endpoint) => ("chat", model.as_str()),
            Some(RunnerKind::Program) => ("generate_content", model.as_str()),
            Some(RunnerKind::Agent) | None => ("invoke_agent", used.runner.as_str()),
        };
        let makers = [("claude", "anthropic"), ("gpt", "openai"), ("gemini", "gcp.gemini")];
        let provider = makers
            .into_iter()
            .find(|(family, _)| used.family == family)
            .map_or(used.family.as_str(), |(_, provider)| provider);
        let named = [
            ("gen_ai.operation.name", operation),
            ("gen_ai.provider.name", provider),
            ("gen_ai.request.model", &model),
        ];
        let tokens = used.spent.iter().filter(|spent| !spent.tokens_unknown).flat_map(|spent| {
            [("gen_ai.usage.input_tokens", spent.input_tokens), ("gen_ai.usage.output_tokens", spent.output_tokens)]
        });
        let attributes = named
            .into_iter()
            .map(|(key, value)| KeyValue::new(key, value.to_owned()))
            .chain(tokens.map(|(key, count)| KeyValue::new(key, count as i64)));
        let (attempt, times) =
            (placement.attempt.0, [phases.staged, phases.executed].map(|micros| placement.started + Micros(micros)));
        let parent = if phases.executed > 0 { Kind::Execute } else { Kind::Attempt }.id(attempt);
        let span = self.span(
            run,
            format!("{operation} {subject}"),
            (Kind::Model.id(attempt), parent),
            times.into(),
            attributes.collect(),
        );
        SpanData { span_kind: SpanKind::Client, ..span }
    }
}
