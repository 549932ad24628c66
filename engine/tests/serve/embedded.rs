//! The server inside a program of one's own.

use std::sync::mpsc;

use qwen_run::serve::Server;
use qwen_run::{Device, Error, Options, Rule, Ruling};
use qwen_run_models::synthetic::Script;
use serde_json::json;

use crate::common::TestModel;
use crate::harness::request;

#[test]
fn only_a_fault_of_the_device_unloads_a_model_and_a_shutdown_frees_all() {
    let model = TestModel::scripted(&Script::thinker());
    let (faults, next_fault) = mpsc::channel();
    let next_fault = std::sync::Mutex::new(next_fault);
    let mut defaults = Options::default();
    let fail = move |_: &str, _: &_| next_fault.lock().unwrap().try_recv().map_or(Ok(Ruling::Accept), Err);
    defaults.rules.push(Rule::fallible("fault", fail));
    let (log, logged) = mpsc::channel();
    let builder = Server::builder().model(model.path.to_str().unwrap()).defaults(defaults);
    let builder = builder.engine(|engine| engine.device(Device::Cpu).threads(1).offline(true));
    let builder = builder.on_log(move |_, line| log.send(line.to_owned()).unwrap());
    let server = builder.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (url, shutdown) = (format!("http://{}/api/chat", server.address()), server.shutdown());
    let serving = std::thread::spawn(|| server.run());

    let agent = ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().new_agent();
    let status = || agent.post(&url).send_json(request(json!({"model": "model"}))).unwrap().status().as_u16();
    let unloads = || logged.try_iter().filter(|line| line.starts_with("unloaded")).count();
    faults.send(Error::OutOfMemory("no memory".into())).unwrap();
    assert_eq!((status(), status(), unloads()), (503, 200, 0));
    faults.send(Error::Device("lost".into())).unwrap();
    assert_eq!((status(), status(), unloads()), (500, 200, 1));

    shutdown.begin();
    serving.join().unwrap().unwrap();
    // The log ends once the pool, which holds it beside the models, has been dropped.
    assert_eq!(logged.iter().filter(|line| !line.contains(" POST ")).count(), 0);
}
