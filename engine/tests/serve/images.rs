//! Images in the requests of each API.

use base64::prelude::{BASE64_STANDARD, Engine};
use qwen_run_models::synthetic::Shape;
use serde_json::{Value, json};

use crate::common::{TestModel, picture};
use crate::harness::{Reply, Server, merged};

fn start() -> Server {
    let home = TestModel::seeing(&Shape::TINY);
    let path = home.path.clone();
    Server::start_in(home, |command| command.arg("-m").arg(path))
}

/// One request of each kind that shows `data`, which the URL `url` has too.
fn each_way(server: &Server, model: &str, data: &str, url: &str) -> [Reply; 7] {
    let with = |changes| merged(json!({"model": model, "max_tokens": 1, "options": {"num_predict": 1}}), changes);
    let said = |role, part: &Value| json!([{"role": role, "content": [part, {"type": "text", "text": "?"}]}]);
    let (part, item) =
        (json!({"type": "image_url", "image_url": {"url": url}}), json!({"type": "input_image", "image_url": url}));
    let block = json!({"type": "image", "source": {"type": "base64", "media_type": "image/bmp", "data": data}});
    [
        server.chat(with(json!({"messages": [{"role": "user", "content": "?", "images": [data]}]}))),
        server.generate(with(json!({"images": [data]}))),
        server.complete(with(json!({"messages": said("user", &part)}))),
        server.respond(with(json!({"input": said("user", &item)}))),
        server.message(with(json!({"messages": said("user", &block)}))),
        server.complete(with(json!({"messages": said("tool", &part)}))),
        server.respond(with(json!({"input": [{"type": "function_call_output", "call_id": "a", "output": [item]}]}))),
    ]
}

fn url(data: &str) -> String {
    format!("data:image/bmp;base64,{data}")
}

#[test]
fn every_api_shows_an_image_to_a_model_that_sees_and_to_no_other() {
    let (server, data) = (start(), BASE64_STANDARD.encode(picture(416, 320, 1)));
    for reply in each_way(&server, "model", &data, &url(&data)) {
        let reply = reply.ok();
        let counts =
            ["/prompt_eval_count", "/usage/prompt_tokens", "/usage/input_tokens", "/usage/cache_read_input_tokens"];
        assert!(counts.iter().filter_map(|it| reply.pointer(it)?.as_u64()).sum::<u64>() > 130, "{reply}");
    }
    each_way(&server, "plain", &data, &url(&data)).iter().for_each(|it| it.assert_refused(400, "no vision tower"));
    let sees =
        |model| server.post("/api/show", json!({"model": model})).ok()["capabilities"].to_string().contains("vision");
    assert!(sees("model") && !sees("plain"));
}

#[test]
fn no_address_is_fetched_and_no_path_read() {
    let server = start();
    let path = server.home.folder.path().join("a.bmp");
    std::fs::write(&path, picture(64, 64, 1)).unwrap();
    for place in
        [format!("http://{}/a.bmp", server.address), format!("file://{}", path.display()), path.display().to_string()]
    {
        each_way(&server, "model", &place, &place).iter().for_each(|it| it.assert_refused(400, "no address or path"));
    }
    each_way(&server, "model", "AAAA", &url("AAAA")).iter().for_each(|it| it.assert_refused(400, "image 1"));
}

#[test]
fn a_body_may_be_larger_for_its_images() {
    let (server, data) = (start(), BASE64_STANDARD.encode(picture(1200, 1100, 1)));
    let asked = |count| json!({"model": "model", "images": vec![&data; count], "options": {"num_predict": 1, "image_tokens": 16}});
    assert_eq!(server.generate(asked(2)).ok()["done"], true);
}
