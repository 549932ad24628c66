//! ChatML templates of the kinds that Qwen models come with.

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
    /// As in Qwen3.5: tool calls are in tags, a system message can only be the first message, and the prompt either
    /// opens `<think>` or closes an empty thought.
    Xml {
        /// Whether it opens the thought when `enable_thinking` is undefined.
        thinks: bool,
    },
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

/// The lines of [`TURNS`] that are about calls in JSON, and their like for calls in tags.
const IN_TAGS: [(&str, &str); 2] = [
    (r#"{"name": ..., "arguments": ...}"#, r"<function=...>\n<parameter=...>\n...\n</parameter>\n</function>"),
    (
        r"{{- call.function | tojson ~ '\n</tool_call>' }}",
        r"{{- '<function=' ~ call.function.name ~ '>\n' }}
            {%- for key, value in call.function.arguments | items %}
                {%- set is_container = value is sequence and value is not string %}
                {{- '<parameter=' ~ key ~ '>\n' ~ (value | tojson if is_container else value | string) }}
                {{- '\n</parameter>\n' }}
            {%- endfor %}
            {{- '</function>\n</tool_call>' }}",
    ),
];

const ONE_SYSTEM_MESSAGE: &str = r"
        {{- raise_exception('a system message must come first') if turn.role == 'system' else '' }}";

impl TemplateKind {
    /// The Jinja source.
    pub fn source(&self) -> Option<String> {
        let (thought, ending) = match self {
            Self::Hybrid => (THOUGHT, r"{{ '<think>\n\n</think>\n\n' if enable_thinking is false else '' }}"),
            Self::NeverThinks => ("", ""),
            Self::AlwaysThinks => (THOUGHT, r"{{ '<think>\n' }}"),
            Self::Xml { thinks } => {
                let turns = IN_TAGS.iter().fold(TURNS.to_owned(), |turns, (json, tags)| turns.replace(json, tags));
                let ending = format!(
                    r"{{{{ '<think>\n' ~ ('' if enable_thinking | default({thinks}) else '\n</think>\n\n') }}}}"
                );
                return Some(turns.replace("THOUGHT", &[ONE_SYSTEM_MESSAGE, THOUGHT].concat()) + &ending);
            }
            Self::Custom(source) => return Some(source.clone()),
            Self::Absent => return None,
        };
        Some(TURNS.replace("THOUGHT", thought) + ending)
    }
}
