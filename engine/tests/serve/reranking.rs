//! `/v1/rerank`

use serde_json::json;

use crate::common::TestModel;
use crate::harness::{Server, merged};

#[test]
fn results_come_best_first_with_the_librarys_scores() {
    let (home, texts) = (TestModel::reranker(), ["tea", "coffee", "a city"]);
    let (ranking, path) = (home.engine().rerank("drink?", texts).run().unwrap(), home.path.clone());
    let server = Server::start_in(home, |command| command.arg("-m").arg(path));
    let asked = |changes| merged(json!({"model": "model", "query": "drink?", "documents": texts}), changes);
    let best = ranking.order()[0];
    let reply = server.post("/v1/rerank", asked(json!({"top_n": 1, "return_documents": true}))).ok();
    let result = &reply["results"][0];
    assert!(result["index"] == best && result["document"]["text"] == texts[best] && reply["results"][1].is_null());
    assert!((result["relevance_score"].as_f64().unwrap() - ranking.scores[best]).abs() < 1e-12);
    assert_eq!(reply["usage"]["total_tokens"], ranking.tokens);
    let objects = asked(json!({"documents": texts.map(|it| json!({"text": it}))}));
    assert_eq!(server.post("/v2/rerank", objects).ok()["results"][2]["index"], ranking.order()[2]);
    for (changes, words) in [
        (json!({"documents": []}), "documents"),
        (json!({"documents": [7]}), "documents[0]"),
        (json!({"query": null}), "query"),
        (json!({"num_ctx": 20}), "context"),
    ] {
        server.post("/v1/rerank", asked(changes)).assert_refused(400, words);
    }
}
