//! The routes for embeddings.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::common::TestModel;
use crate::harness::{Server, merged, text};

fn floats(value: &Value) -> Vec<f32> {
    serde_json::from_value(value.clone()).unwrap()
}

#[test]
fn every_route_gives_the_vectors_of_the_library() {
    let model = TestModel::embedder();
    let (name, expected) = (model.path.to_str().unwrap(), model.engine().embed(["tea", "森"]).run().unwrap());
    let server = Server::start(&["-m", name]);
    let post = |path, changes| server.post(path, merged(json!({"model": "model", "input": ["tea", "森"]}), changes));

    let reply = post("/api/embed", json!({})).ok();
    assert_eq!([0, 1].map(|index| floats(&reply["embeddings"][index])), expected.vectors[..]);
    assert_eq!(reply["prompt_eval_count"], expected.tokens);
    assert_eq!(floats(&post("/api/embeddings", json!({"prompt": "森"})).ok()["embedding"]), expected.vectors[1]);
    assert_eq!(
        floats(&post("/v1/embeddings", json!({"input": "tea"})).ok()["data"][0]["embedding"]),
        expected.vectors[0]
    );
    let reply = post("/v1/embeddings", json!({"encoding_format": "base64"})).ok();
    let bytes = BASE64_STANDARD.decode(text(&reply["data"][1]["embedding"])).unwrap();
    assert_eq!(
        bytes.as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect::<Vec<_>>(),
        expected.vectors[1]
    );
    assert_eq!(floats(&post("/api/embed", json!({"dimensions": 9})).ok()["embeddings"][1]).len(), 9);
    assert_eq!(post("/api/embed", json!({"input": ""})).ok()["embeddings"], json!([]));
    assert_eq!(post("/api/show", json!({})).ok()["capabilities"], json!(["embedding"]));

    let long = json!({"input": "1".repeat(50), "options": {"num_ctx": 20}});
    post("/api/embed", long.clone()).assert_refused(400, "truncate");
    assert!(text(&post("/api/embed", merged(long, json!({"truncate": true}))).ok()["warnings"][0]).contains("text 1"));
    post("/v1/embeddings", json!({"input": [[1, 2]]})).assert_refused(400, "token ids");
    post("/v1/embeddings", json!({"input": []})).assert_refused(400, "at least one");
    post("/v1/embeddings", json!({"input": ["a", null]})).assert_refused(400, "input[1]");
    post("/v1/embeddings", json!({"model": "thinker"})).assert_refused(400, "not an embedding model");
    server.chat(json!({"model": "model"})).assert_refused(400, "is an embedding model");
}
