//! Runs an ONNX model that takes one picture.
//!
//! The convolutions at its start are nearly all of its work, and rten takes three times as long over them as `convolve`,
//! which keeps a pixel's channels together. So `plan` takes out of the graph the layers that it knows, and rten runs the
//! rest, whatever that is. rten alone is the plain twin.

mod convolve;
mod layers;
mod plan;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use rten::{Model, ModelOptions, RunOptions, ThreadPool, ValueOrView};
use rten_onnx::onnx::ModelProto;
use rten_tensor::Tensor;

pub use self::layers::Map;
use self::layers::Spare;
use self::plan::Plan;

pub struct Network {
    plan: Plan,
    /// It takes the plan's results.
    rest: Option<Model>,
    pool: Arc<ThreadPool>,
}

impl Network {
    pub fn new(mut model: ModelProto, pool: Arc<ThreadPool>) -> Result<Self, String> {
        let graph = model.graph.as_mut().ok_or("it has no graph")?;
        let plan = Plan::take_from(graph)?;
        let load = |model: ModelProto| {
            let bytes = model.write_buf().map_err(|error| error.to_string())?;
            ModelOptions::with_all_ops().prepack_weights(true).load(bytes).map_err(|error| error.to_string())
        };
        let rest = if graph.node.is_empty() { None } else { Some(load(model)?) };
        Ok(Self { plan, rest, pool })
    }

    /// Its first output.
    pub fn run(&self, picture: Map) -> Result<Tensor<f32>, String> {
        let Plan { steps, results } = &self.plan;
        let (mut maps, mut spare) = (vec![Some(picture)], Spare::default());
        for step in steps {
            let inputs: Vec<&Map> = step.inputs.iter().filter_map(|&it| maps[it].as_ref()).collect();
            let output =
                self.pool.run(|| step.layer.run(&inputs, &mut spare)).ok_or("its layers do not fit together")?;
            maps.push(Some(output));
            step.frees.iter().for_each(|&it| spare.keep(maps[it].take()));
        }
        let mut results = results.iter().filter_map(|(_, slot)| maps[*slot].as_ref().map(Map::planes));
        let Some(rest) = &self.rest else { return results.next().ok_or("it has no output".into()) };
        let inputs = rest.input_ids().iter().copied().zip(results.map(ValueOrView::from)).collect();
        let options = RunOptions::default().with_thread_pool(Some(self.pool.clone()));
        let outputs = rest.run(inputs, rest.output_ids(), Some(options)).map_err(|error| error.to_string())?;
        outputs.into_iter().next().and_then(|it| it.try_into().ok()).ok_or("it has no output".into())
    }
}
