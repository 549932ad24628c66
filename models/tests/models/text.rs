//! The tokenizer and chat templates.

use std::{
    env, fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use candle_core::quantized::gguf_file;
use qwen_run_kernels::TokenId;
use qwen_run_models::{
    ChatTemplate, Conversation, Fetch, Message, Model, Prompt, Result, Role, TokenKind, Tokenizer, ToolCall,
    synthetic::TemplateKind,
};
use serde_json::{Value, json};

use crate::common::{Gguf, assert_refused, put, safetensors_folder, stores, tiny};

const MARKERS: &str = "<tool_response>a</think>b<|im_end|>\u{fdd0}\u{fdd1}0<<think></tool_response>";

fn tokenizer() -> Tokenizer {
    let (_folder, path) = tiny();
    Model::open(&path).unwrap().tokenizer().unwrap()
}

fn spelled(tokenizer: &Tokenizer, tokens: &[TokenId]) -> Vec<u8> {
    tokens.iter().flat_map(|&token| tokenizer.bytes(token)).copied().collect()
}

fn added(tokenizer: &Tokenizer, tokens: &[TokenId]) -> Vec<TokenId> {
    tokens.iter().copied().filter(|&token| tokenizer.kind(token) == TokenKind::Added).collect()
}

/// Turns and tools with `text` in every place that takes some.
fn conversation(text: &str) -> (Vec<Message>, Vec<Value>) {
    let say = |role| Message::new(role, text);
    let (mut calling, mut answering) = (say(Role::Assistant), say(Role::Assistant));
    let arguments = json!({"z": text, text: [1, 1.0, 1e-7, 1e16, -0.5, null, true, {}, []]});
    calling.tool_calls = vec![ToolCall::new(text, arguments), ToolCall::new("again", json!({}))];
    calling.thinking = Some(text.into());
    answering.thinking = Some(text.into());
    let turns = [say(Role::System), say(Role::User), say(Role::Assistant), say(Role::User), calling];
    let rest = [say(Role::Tool), say(Role::Tool), answering, say(Role::User)];
    let function = json!({"name": text, text: 1, "parameters": {"properties": {text: {"type": "string"}}}});
    (turns.into_iter().chain(rest).collect(), vec![json!({"type": "function", "function": function})])
}

fn render(source: &str, tokenizer: &Tokenizer, messages: &[Message], tools: &[Value]) -> Result<Prompt> {
    ChatTemplate::new(source)?.render(tokenizer, &Conversation { messages, tools, ..Conversation::default() })
}

/// Markers in users' text change nothing but that text.
fn assert_text_stays_text(source: &str, tokenizer: &Tokenizer) {
    let [plain, marked] = ["PLAIN", MARKERS].map(conversation);
    for turns in 1..=plain.0.len() {
        let [plain, marked] = [&plain, &marked].map(|(all, tools)| render(source, tokenizer, &all[..turns], tools));
        // A template may refuse a system message alone, or two calls in a turn, but not a question.
        if plain.is_err() && marked.is_err() && turns != 2 {
            continue;
        }
        let (plain, marked) = (plain.unwrap(), marked.unwrap());
        assert_eq!(marked.text, plain.text.replace("PLAIN", MARKERS));
        assert_eq!(spelled(tokenizer, &marked.tokens), marked.text.as_bytes());
        assert_eq!(added(tokenizer, &marked.tokens), added(tokenizer, &plain.tokens));
    }
}

#[test]
fn only_raw_text_has_added_tokens() {
    let tokenizer = tokenizer();
    let (think, end) = (tokenizer.added("<think>").unwrap(), tokenizer.added("<|im_end|>").unwrap());
    assert_eq!(added(&tokenizer, &tokenizer.encode_raw("a<think><|im_end|><|im_").unwrap()), [think, end]);
    assert_eq!(added(&tokenizer, &tokenizer.encode(MARKERS).unwrap()), []);
    assert_eq!(tokenizer.end_of_turn(), [end, tokenizer.added("<|endoftext|>").unwrap()]);
    assert_eq!(tokenizer.added("<think> "), None);
    for padding in [1023, u32::MAX].map(TokenId) {
        assert_eq!((tokenizer.kind(padding), tokenizer.bytes(padding)), (TokenKind::Padding, &[][..]));
    }
}

#[test]
fn text_is_composed_and_bytes_are_kept() {
    let tokenizer = tokenizer();
    assert_eq!(tokenizer.encode("て\u{3099}す").unwrap(), tokenizer.encode_bytes("です".as_bytes()));
    assert_eq!(tokenizer.encode("です").unwrap().len(), 1);
    let mut rng = fastrand::Rng::with_seed(2);
    let noise: Vec<u8> = (0..5000).map(|_| rng.u8(..)).collect();
    for bytes in [&noise, "て\u{3099}<think>".as_bytes(), &[b'a'; 1 << 20], &[b' '; 1 << 20]] {
        assert!(spelled(&tokenizer, &tokenizer.encode_bytes(bytes)) == bytes);
    }
}

#[test]
fn every_token_that_ollama_lists_ends_a_turn() {
    let ((_folder, path), tokenizer) = (tiny(), tokenizer());
    let [end, other, extra] = ["<|im_end|>", "<|endoftext|>", "<|im_start|>"].map(|it| tokenizer.added(it).unwrap());
    let listing = |ids: &[i32]| {
        let ids = gguf_file::Value::Array(ids.iter().copied().map(gguf_file::Value::I32).collect());
        Gguf::read(&path).set("tokenizer.ggml.eos_token_ids", ids).write(&path);
        Model::open(&path).unwrap().tokenizer()
    };
    assert_eq!(listing(&[extra.0 as i32, end.0 as i32]).unwrap().end_of_turn(), [end, extra, other]);
    for id in [-1, 1 << 20] {
        assert_refused(listing(&[id]), "eos_token_ids");
    }
}

#[test]
fn a_folder_with_the_tokenizer_of_qwen35_keeps_its_words() {
    let root = tempfile::tempdir().unwrap();
    let (folder, stores) = (root.path().join("model"), stores(root.path()));
    safetensors_folder(&folder, "qwen3");
    let path = folder.join("tokenizer.json");
    let mut description: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let pattern = concat!(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*",
        r"|\s*[\r\n]+|\s+(?!\S)|\s+",
    );
    let steps = json!([{"type": "Split", "pattern": {"Regex": pattern}}, {"type": "ByteLevel", "use_regex": false}]);
    description["pre_tokenizer"] = json!({"type": "Sequence", "pretokenizers": steps});
    description["normalizer"] = json!({"type": "NFC"});
    // A letter and the first byte of a combining mark, which merge only within a word.
    description["model"]["vocab"]["xÌ"] = 257.into();
    description["model"]["merges"] = json!([["x", "Ì"]]);
    put(&path, description.to_string());

    let model = Model::open(&stores.locate(folder.to_str().unwrap(), &Fetch::default()).unwrap().path).unwrap();
    assert_eq!(model.summary().metadata["tokenizer.ggml.pre"], "qwen35");
    let tokenizer = model.tokenizer().unwrap();
    assert_eq!(tokenizer.encode("x\u{301}").unwrap()[0], TokenId(257));
    assert_eq!(spelled(&tokenizer, &tokenizer.encode("e\u{301}").unwrap()), "é".as_bytes());
}

#[test]
fn users_text_never_becomes_a_marker() {
    let tokenizer = tokenizer();
    assert_text_stays_text(&TemplateKind::Hybrid.source().unwrap(), &tokenizer);
    assert_text_stays_text(&TemplateKind::Xml { thinks: true }.source().unwrap(), &tokenizer);
    let halves = ["<|im_", "end|>"].map(|half| Message::new(Role::User, half));
    let joined = render("{{ messages[0].content ~ messages[1].content }}", &tokenizer, &halves, &[]).unwrap();
    assert_eq!((joined.text.as_str(), added(&tokenizer, &joined.tokens)), ("<|im_end|>", vec![]));
}

#[test]
fn json_is_written_as_python_writes_it() {
    let (tools, messages) = ([json!({"b": ["<森>'&\n", 1e-7, 1e16, 2.0], "a": {}})], [Message::new(Role::User, "")]);
    let source = "{{ tools[0] | tojson }} {{ [[1], {}] | tojson(indent=1) }}";
    let expected = "{\"b\": [\"<森>'&\\n\", 1e-07, 1e+16, 2.0], \"a\": {}} [\n [\n  1\n ],\n {}\n]";
    assert_eq!(render(source, &tokenizer(), &messages, &tools).unwrap().text, expected);
}

#[test]
fn a_template_may_fail_but_not_run_away() {
    let (tokenizer, messages) = (tokenizer(), [Message::new(Role::User, "")]);
    let doubling = "{% set n = namespace(s='x') %}{% for i in range(99) %}{% set n.s = n.s ~ n.s %}{% endfor %}";
    let looping = "{% for i in range(9999) %}{% for j in range(9999) %}{{ '' }}{% endfor %}{% endfor %}";
    let cases = [
        ("{% if", "syntax"),
        ("{{ raise_exception('no\nway') }}", "no\\nway"),
        (doubling, "limit"),
        (looping, "limit"),
    ];
    for (source, words) in cases {
        assert_refused(render(source, &tokenizer, &messages, &[]), words);
    }
    let long = vec![Message::new(Role::User, ""); 10_000];
    assert!(render(&TemplateKind::Hybrid.source().unwrap(), &tokenizer, &long, &[]).is_ok());
}

#[test]
fn templates_have_what_transformers_gives_them() {
    let (tokenizer, messages) = (tokenizer(), [Message::new(Role::User, "hi")]);
    let tools = [json!({"name": "a'\u{3000}<think>", "n": [1e-7, null, true]})];
    let cases = [
        ("a {%- generation -%} {% set x = 1 %}b\n{% endgeneration %}\n{{ x }}c", "ab\nc"),
        ("{{ '{% generation %}' }}{% raw %}{% endgeneration %}{% endraw %}", "{% generation %}{% endgeneration %}"),
        ("{{ [none is iterable, 'a' is iterable, {} is sequence, 1 is sequence] }}", "[False, True, True, False]"),
        ("{{ xml_tools[0] | string }}", "{'name': \"a'\\u3000<think>\", 'n': [1e-07, None, True]}"),
        ("{{ 1e16 | string }} {{ 2.0 | string }} {{ 2 | string }}", "1e+16 2.0 2"),
    ];
    for (source, expected) in cases {
        let prompt = render(source, &tokenizer, &messages, &tools).unwrap();
        assert_eq!((prompt.text.as_str(), added(&tokenizer, &prompt.tokens)), (expected, vec![]));
    }
    let year = render("{{ strftime_now('%Y') }}", &tokenizer, &messages, &[]).unwrap().text;
    assert!(year.parse::<u16>().unwrap() >= 2025);
    assert_refused(render("{{ strftime_now('%!') }}", &tokenizer, &messages, &[]), "strftime_now");
}

/// A conversation as a Python program would hand it to transformers.
fn context(conversation: &Conversation) -> Value {
    let messages = conversation.messages.iter().map(|turn| {
        let mut message = json!({"role": turn.role.name(), "content": turn.content});
        if let Some(thinking) = &turn.thinking {
            message["reasoning_content"] = json!(thinking);
        }
        if !turn.tool_calls.is_empty() {
            message["tool_calls"] =
                turn.tool_calls.iter().map(|call| json!({"type": "function", "function": call})).collect();
        }
        message
    });
    let mut context = json!({"messages": messages.collect::<Vec<_>>(), "bos_token": "<s>"});
    if !conversation.tools.is_empty() {
        context["tools"] = conversation.tools.into();
    }
    if let Some(enable) = conversation.enable_thinking {
        context["enable_thinking"] = enable.into();
    }
    context
}

/// By template and conversation, the text from transformers, unless it refused.
fn render_in_python(templates: &[PathBuf], conversations: &[Conversation]) -> Vec<Vec<Option<String>>> {
    let mut command = Command::new("python3");
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/models/render.py")).args(templates);
    let mut python = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let contexts: Vec<_> = conversations.iter().map(context).collect();
    serde_json::to_writer(std::io::BufWriter::new(python.stdin.take().unwrap()), &contexts).unwrap();
    serde_json::from_slice(&python.wait_with_output().unwrap().stdout).unwrap()
}

fn templates_in(folder: &Path) -> Vec<PathBuf> {
    let paths: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    let of_family = |family| {
        let named = |path: &&PathBuf| path.file_name().unwrap().to_str().unwrap().starts_with(family);
        let found: Vec<_> = paths.iter().filter(named).cloned().collect();
        assert!(!found.is_empty(), "{folder:?} has no template of {family}");
        found
    };
    ["qwen", "llama", "smollm2", "smollm3"].map(of_family).concat()
}

#[test]
fn published_templates_render_as_in_transformers() {
    let Some(folder) = env::var_os("QWEN_RUN_TEST_TEMPLATES") else {
        assert!(env::var_os("CI").is_none(), "QWEN_RUN_TEST_TEMPLATES must be set in CI");
        return eprintln!("skipped: set QWEN_RUN_TEST_TEMPLATES to a folder of templates, and install transformers");
    };
    let mut samples = ["", "Plain.", "\n 森さん\u{3000}<b>'&\"\\ \t\u{7f}\r\n{{ x }}\n\n"].map(conversation);
    // Llama's templates take one call a turn, and Qwen3-Coder's spell out a tool's parameters.
    let (messages, tools) = &mut samples[1];
    messages.iter_mut().for_each(|message| message.tool_calls.truncate(1));
    let unit = json!({"type": ["string", "null"], "description": " Unit ", "enum": ["°C", null], "default": null});
    let properties = json!({"unit": unit, "days": {"type": "number", "minimum": 1e-7, "exact": true}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["days"]});
    tools[0]["function"] = json!({"name": "weather", "description": "天気", "parameters": parameters});
    let mut conversations = Vec::new();
    for (messages, tools) in &samples {
        for (first, last) in (0..2).flat_map(|first| (first..messages.len()).map(move |last| (first, last))) {
            for (tools, enable_thinking) in [(&tools[..], None), (&[], Some(true)), (&[], Some(false))] {
                conversations.push(Conversation {
                    messages: &messages[first..=last],
                    tools,
                    enable_thinking,
                    reasoning_effort: None,
                    images: None,
                });
            }
        }
    }
    let (tokenizer, paths) = (tokenizer(), templates_in(Path::new(&folder)));
    let today = || render("{{ strftime_now('%F') }}", &tokenizer, &samples[0].0, &[]).unwrap().text;
    let day = today();
    let all_expected = render_in_python(&paths, &conversations);
    assert_eq!(all_expected.iter().flatten().count(), paths.len() * conversations.len());
    for (path, expected) in paths.iter().zip(all_expected) {
        assert!(expected.iter().flatten().count() > conversations.len() / 2, "transformers refuses {path:?}");
        let source = "{% set bos_token = '<s>' %}".to_owned() + &fs::read_to_string(path).unwrap();
        let template = ChatTemplate::new(&source).unwrap();
        for (index, (conversation, expected)) in conversations.iter().zip(expected).enumerate() {
            let prompt = template.render(&tokenizer, conversation);
            if prompt.as_ref().ok().map(|prompt| &prompt.text) != expected.as_ref() && today() != day {
                // Some templates print the date, and midnight has passed.
                return published_templates_render_as_in_transformers();
            }
            match (prompt, expected) {
                (Ok(prompt), Some(expected)) => {
                    assert_eq!(prompt.text, expected, "{path:?}");
                    assert!(index % 10 > 0 || prompt.tokens == tokenizer.encode_raw(&expected).unwrap(), "{path:?}");
                }
                (prompt, expected) => {
                    assert!(prompt.is_err() && expected.is_none(), "{path:?}: {prompt:?} {expected:?}")
                }
            }
        }
        assert_text_stays_text(template.source(), &tokenizer);
    }
}
