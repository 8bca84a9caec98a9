//! Why a unit has its dispatch shape.

/// The rule that decided a shape.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ShapeRule {
    Hint,
    Alone,
    Items,
    ManyReadOnly,
    PlainPrompts,
    Writers,
    WritersAcrossSteps,
    Delegated,
    SmallGroup,
}

impl ShapeRule {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Hint => "set by dispatch_hint",
            Self::Alone => "one piece of work",
            Self::Items => "a command with items",
            Self::ManyReadOnly => "many like pieces that write no paths",
            Self::PlainPrompts => "several prompts that need no tools",
            Self::Writers => "the step's units write separate paths",
            Self::WritersAcrossSteps => "several steps write paths in this wave",
            Self::Delegated => "enough pieces for one agent to delegate",
            Self::SmallGroup => "too few pieces to group",
        }
    }
}
