//! Looking again at which image a name stands for, when the coordinator asks.

use fanwave_proto::v1;
use tokio::sync::mpsc;

use super::executor::Executor;
use crate::wire;

pub struct Surveys {
    ended: (mpsc::UnboundedSender<u64>, mpsc::UnboundedReceiver<u64>),
}

impl Surveys {
    pub fn new() -> Self {
        Self { ended: mpsc::unbounded_channel() }
    }

    pub fn start(&self, executor: &Executor, survey: v1::Survey) {
        let ended = self.ended.0.clone();
        executor.on_a_thread(move |starter| {
            if let Some(Ok(recipe)) = survey.environment.map(wire::read_recipe) {
                starter.site().environments().look_for_image(&recipe);
            }
            ended.send(survey.id).ok();
        });
    }

    /// Loses nothing if it is cancelled.
    pub async fn next_ended(&mut self) -> u64 {
        self.ended.1.recv().await.expect("it holds a sender")
    }
}
