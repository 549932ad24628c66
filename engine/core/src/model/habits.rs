//! What a chat template does. Its source may have more forms than it uses, so it is made to render small conversations.

use qwen_run_format::call::CallSyntax;
use qwen_run_kernels::TokenId;
use qwen_run_models::{Chat, ChatTemplate, Conversation, Message, Prompt, Role, TokenKind, Tokenizer, ToolCall};
use serde_json::json;

use crate::generate::Tags;
use crate::options::Effort;

/// Texts that no template has of its own.
const MARKERS: [&str; 4] = ["@1@", "@2@", "@3@", "@4@"];

/// What templates call the levels of effort, from the least.
const LEVELS: [(Effort, &str); 4] =
    [(Effort::Low, "low"), (Effort::Medium, "medium"), (Effort::High, "high"), (Effort::ExtraHigh, "xhigh")];

/// Which system messages a template shows. It refuses the others, or drops them without a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SystemMessages {
    All,
    First,
    None,
}

pub struct Habits {
    pub can_think: bool,
    /// Whether the model knows its family's tool calls.
    pub can_call_tools: bool,
    pub call_syntax: CallSyntax,
    /// See [`Chat::omits_call_tag`].
    pub omits_call_tag: bool,
    /// Whether the template has a system text of its own, which a system message would replace.
    pub has_default_system: bool,
    system_messages: SystemMessages,
    /// Whether it refuses a conversation in which the user says nothing.
    needs_user: bool,
    /// The levels of effort that it takes, if they make a difference.
    levels: Vec<&'static str>,
}

impl Habits {
    pub fn of(template: Option<&ChatTemplate>, tokenizer: &Tokenizer, chat: &Chat) -> Self {
        let (probe, source) = (Probe { template, tokenizer }, template.map_or("", ChatTemplate::source));
        let can_call_tools = Tags::of(tokenizer, chat.call).is_some() && source.contains(chat.call[0]);
        let call_syntax = CallSyntax::shown_by(&probe.call().unwrap_or_else(|| source.into()));
        let (plain, instructed) = (probe.turns(&[Role::User]), probe.turns(&[Role::System, Role::User]));
        let shows = |roles: &[Role]| {
            let mut marked = roles.iter().zip(MARKERS).filter(|(role, _)| **role == Role::System);
            probe.turns(roles).is_some_and(|text| marked.all(|(_, marker)| text.contains(marker)))
        };
        // Some templates join the first two.
        let scattered = [
            [Role::System, Role::System, Role::System, Role::User],
            [Role::User, Role::Assistant, Role::System, Role::User],
        ];
        Self {
            can_think: Tags::of(tokenizer, chat.thought).is_some_and(|tags| probe.allows_thought(tags, can_call_tools)),
            can_call_tools,
            call_syntax,
            omits_call_tag: chat.omits_call_tag && call_syntax != CallSyntax::Json,
            has_default_system: plain.zip(instructed).is_some_and(|(plain, instructed)| {
                plain.replace(MARKERS[0], " ").split_whitespace().any(|word| !instructed.contains(word))
            }),
            system_messages: match scattered.iter().all(|roles| shows(roles)) {
                true => SystemMessages::All,
                false if shows(&[Role::System, Role::User]) => SystemMessages::First,
                false => SystemMessages::None,
            },
            needs_user: probe.turns(&[Role::System]).is_none(),
            levels: probe.levels(),
        }
    }

    /// The template's name for `effort`, or else for the next level above it, or else for its highest.
    pub fn level(&self, effort: Effort) -> Option<&'static str> {
        let mut enough = LEVELS.into_iter().skip_while(|(level, _)| *level != effort).map(|(_, name)| name);
        enough.find(|name| self.levels.contains(name)).or(self.levels.last().copied())
    }

    /// The conversation in a form of which the template shows every message.
    pub fn arrange(&self, messages: Vec<Message>) -> Vec<Message> {
        let is_moved = |message: &Message| message.role == Role::System && self.system_messages != SystemMessages::All;
        let (moved, mut messages): (Vec<_>, Vec<_>) = messages.into_iter().partition(is_moved);
        let has_no_system_turn = self.system_messages == SystemMessages::None;
        if (self.needs_user || has_no_system_turn) && messages.iter().all(|message| message.role != Role::User) {
            let place = messages.iter().take_while(|message| message.role == Role::System).count();
            messages.insert(place, Message::new(Role::User, ""));
        }
        match messages.iter_mut().find(|message| message.role == Role::User) {
            _ if moved.is_empty() => {}
            Some(first) if has_no_system_turn => first.content = paragraphs(moved.iter().chain([&*first])),
            _ => messages.insert(0, Message::new(Role::System, paragraphs(&moved))),
        }
        messages
    }
}

fn paragraphs<'a>(messages: impl IntoIterator<Item = &'a Message>) -> String {
    let texts = messages.into_iter().map(|message| message.content.as_str());
    texts.filter(|text| !text.is_empty()).collect::<Vec<_>>().join("\n\n")
}

struct Probe<'a> {
    template: Option<&'a ChatTemplate>,
    tokenizer: &'a Tokenizer,
}

impl Probe<'_> {
    fn render(&self, conversation: Conversation) -> Option<Prompt> {
        self.template?.render(self.tokenizer, &conversation).ok()
    }

    /// The prompt of a conversation in which each message is one of the [`MARKERS`].
    fn turns(&self, roles: &[Role]) -> Option<String> {
        let messages: Vec<_> = roles.iter().zip(MARKERS).map(|(&role, text)| Message::new(role, text)).collect();
        Some(self.render(Conversation { messages: &messages, ..Conversation::default() })?.text)
    }

    fn levels(&self) -> Vec<&'static str> {
        let messages = &[Message::new(Role::User, "?")];
        let thinking = Conversation { messages, enable_thinking: Some(true), ..Conversation::default() };
        let prompt = |name| self.render(Conversation { reasoning_effort: Some(name), ..thinking });
        let (names, prompts): (Vec<_>, Vec<_>) =
            LEVELS.into_iter().filter_map(|(_, name)| Some((name, prompt(name)?))).unzip();
        if prompts.iter().all(|prompt| *prompt == prompts[0]) { Vec::new() } else { names }
    }

    /// The prompt after [`CallSyntax::sample`].
    fn call(&self) -> Option<String> {
        let (call, mut calling) = (ToolCall::new("sample", CallSyntax::sample()), Message::new(Role::Assistant, ""));
        let parameters = json!({ "type": "object", "properties": {} });
        let function = json!({ "name": call.name, "description": "", "parameters": parameters });
        calling.tool_calls.push(call);
        let messages = &[Message::new(Role::User, "?"), calling, Message::new(Role::Tool, "!")];
        let tools = &[json!({ "type": "function", "function": function })];
        Some(self.render(Conversation { messages, tools, ..Conversation::default() })?.text)
    }

    /// Judges the template by a prompt that asks for no thinking.
    ///
    /// One that knows of thinking opens a thought, or closes one when asked to. One that does neither but knows the
    /// model's other tags is that of a model trained not to think. A generic one leaves it to the model, unless it
    /// writes the start of the answer.
    fn allows_thought(&self, thought: Tags, can_call_tools: bool) -> bool {
        let (messages, tokenizer) = (&[Message::new(Role::User, "?")], self.tokenizer);
        let is_text = |&token: &TokenId| {
            tokenizer.kind(token) == TokenKind::Text && !tokenizer.bytes(token).trim_ascii().is_empty()
        };
        let prompt = self.render(Conversation { messages, enable_thinking: Some(false), ..Conversation::default() });
        prompt.is_none_or(|Prompt { tokens, .. }| {
            !matches!(Ending::of(&tokens, Some(thought), tokenizer), Ending::Other)
                || !(can_call_tools || tokens.last().is_some_and(is_text))
        })
    }
}

/// How a prompt ends.
pub enum Ending {
    /// Inside a thought, whose `<think>` is at this index.
    OpenThought(usize),
    ClosedThought,
    Other,
}

impl Ending {
    pub fn of(tokens: &[TokenId], thought: Option<Tags>, tokenizer: &Tokenizer) -> Self {
        let Some(tags) = thought else { return Self::Other };
        let is_boundary =
            |token: &TokenId| [tags.open, tags.close].contains(token) || tokenizer.end_of_turn().contains(token);
        match tokens.iter().rposition(is_boundary) {
            Some(at) if tokens[at] == tags.open => Self::OpenThought(at),
            Some(at) if tokens[at] == tags.close => Self::ClosedThought,
            _ => Self::Other,
        }
    }
}
