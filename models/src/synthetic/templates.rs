//! ChatML templates of the three kinds that Qwen3 models come with.

/// The chat template of a synthetic model.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum TemplateKind {
    /// The model decides whether to think, unless `enable_thinking` is false, which closes an empty thought.
    #[default]
    Hybrid,
    /// No mention of thinking.
    NeverThinks,
    /// The prompt opens `<think>`, whatever `enable_thinking` is.
    AlwaysThinks,
    /// This Jinja source.
    Custom(String),
    /// No template, as in a base model.
    Absent,
}

/// Every turn, with `THOUGHT` where an assistant's thought may go.
const TURNS: &str = r#"{%- set has_system = messages[0].role == 'system' %}
{%- if has_system or tools %}
    {{- '<|im_start|>system\n' ~ (messages[0].content if has_system else '') }}
    {%- if tools %}
        {{- ('\n\n' if has_system else '') ~ '<tools>\n' }}
        {%- for tool in tools %}{{ tool | tojson ~ '\n' }}{% endfor %}
        {{- '</tools>\nCall one as <tool_call>\n{"name": ..., "arguments": ...}\n</tool_call>' }}
    {%- endif %}
    {{- '<|im_end|>\n' }}
{%- endif %}
{%- for turn in messages[1 if has_system else 0:] %}
    {%- if turn.role == 'tool' %}
        {{- '<|im_start|>user\n<tool_response>\n' ~ turn.content ~ '\n</tool_response>' }}
    {%- else %}
        {{- '<|im_start|>' ~ turn.role ~ '\n' }}THOUGHT
        {{- turn.content }}
        {%- for call in turn.tool_calls or [] %}
            {{- ('\n' if turn.content or not loop.first else '') ~ '<tool_call>\n' }}
            {{- call.function | tojson ~ '\n</tool_call>' }}
        {%- endfor %}
    {%- endif %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{{- '<|im_start|>assistant\n' }}"#;

/// A thought is shown only while its tool calls are being answered.
const THOUGHT: &str = r"
        {%- if turn.reasoning_content and not loop.last and loop.nextitem.role == 'tool' and messages[-1].role == 'tool' %}
            {{- '<think>\n' ~ turn.reasoning_content.strip('\n') ~ '\n</think>\n\n' }}
        {%- endif %}";

impl TemplateKind {
    /// The Jinja source.
    pub fn source(&self) -> Option<String> {
        let (thought, ending) = match self {
            Self::Hybrid => (THOUGHT, r"{{ '<think>\n\n</think>\n\n' if enable_thinking is false else '' }}"),
            Self::NeverThinks => ("", ""),
            Self::AlwaysThinks => (THOUGHT, r"{{ '<think>\n' }}"),
            Self::Custom(source) => return Some(source.clone()),
            Self::Absent => return None,
        };
        Some(TURNS.replace("THOUGHT", thought) + ending)
    }
}
